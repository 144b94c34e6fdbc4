#include "guest/agent/file/staging.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "guest/agent/file/entry.h"
#include "guest/agent/file/path.h"
#include "guest/agent/file/sparse.h"

#define NEW_PREFIX ".cubicle-new-"
#define REPLACEMENT_PREFIX ".cubicle-over-"

enum {
    LINKS_MAX = 40,
    COPY_STEP = 1 << 30,
    WRITE_OUT_STEP = 4 << 20,
    XATTR_NAMES_MAX = 16 << 10
};

enum staging_role staging_role(const char *name)
{
    if (text_after(name, NEW_PREFIX))
        return STAGING_NEW;
    return text_after(name, REPLACEMENT_PREFIX) ? STAGING_REPLACEMENT : STAGING_NONE;
}

char *staging_name(const char *folder, enum staging_role role)
{
    char suffix[17];
    random_hex(suffix, sizeof(suffix));
    return xasprintf("%s/%s%s", folder, role == STAGING_NEW ? NEW_PREFIX : REPLACEMENT_PREFIX,
                     suffix);
}

/* Unlike realpath, this also follows a link to a file that does not exist yet. */
static char *follow_links(const char *path)
{
    char *current = xstrdup(path);
    for (int hops = 0; hops < LINKS_MAX; hops++) {
        char target[PATH_MAX] = "";
        if (readlink(current, target, sizeof(target) - 1) < 0)
            break;
        auto_free char *parent = path_folder(current);
        free(current);
        current = target[0] == '/' ? xstrdup(target) : path_child(parent, target);
    }
    return current;
}

static bool open_in_place(struct staging *staging, struct error *err)
{
    staging->fd = open(staging->destination, O_WRONLY | O_TRUNC | O_NONBLOCK | O_CLOEXEC);
    return staging->fd >= 0 || path_error(err, "write", staging->destination);
}

static bool check_room(const struct staging *staging, struct error *err)
{
    return !staging->sparse || sparse_check_room(err) ||
           error_prefix(err, "cannot write '%s'", staging->destination);
}

/* Before it replaces anything, since this is what tells whether the host had room. */
static bool write_out(const struct staging *staging, struct error *err)
{
    return !staging->sparse ||
           (check_room(staging, err) &&
            (fsync(staging->fd) == 0 || path_error(err, "write out", staging->destination)));
}

bool staging_begin(struct staging *staging, const char *path, const struct account *owner,
                   struct error *err)
{
    struct stat old = {.st_mode = 0644};
    bool exists = stat(path, &old) == 0;
    if (!exists && errno != ENOENT)
        return path_error(err, "write", path);
    if (S_ISDIR(old.st_mode))
        return error_set(err, ERROR_INVALID, "path is a directory: %s", path);
    staging->destination = follow_links(path);
    if (exists && !S_ISREG(old.st_mode))
        return open_in_place(staging, err);

    staging->sparse = sparse_holds(staging->destination);
    if (!check_room(staging, err))
        return false;
    auto_free char *parent = path_folder(staging->destination);
    if (!exists && !path_make_folders(parent, owner, err))
        return false;
    auto_free char *temporary = staging_name(parent, exists ? STAGING_REPLACEMENT : STAGING_NEW);
    staging->fd = open(temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (staging->fd < 0 && exists && (errno == ENOENT || errno == EACCES || errno == EPERM))
        return open_in_place(staging, err);
    if (staging->fd < 0)
        return path_error(err, "write", path);
    staging->temporary = take_pointer(&temporary);
    staging->keep_inode = exists && old.st_nlink > 1;

    /* A volume may not let owners be chosen. */
    if ((fchown(staging->fd, owner->uid, owner->gid) < 0 && !entry_is_remote(staging->fd)) ||
        fchmod(staging->fd, old.st_mode & 0777) < 0)
        return path_error(err, "set the owner and mode of", path);
    return true;
}

bool staging_write(struct staging *staging, const void *data, size_t size, struct error *err)
{
    if (!check_room(staging, err))
        return false;
    if (!file_write_all(staging->fd, data, size))
        return path_error(err, "write", staging->destination);
    /* This starts the writing out, beside the arrival of the rest. sync_file_range does nothing on
     * an overlay. */
    staging->unsent += (off_t)size;
    if (staging->sparse && staging->unsent >= WRITE_OUT_STEP) {
        posix_fadvise(staging->fd, staging->sent, staging->unsent, POSIX_FADV_DONTNEED);
        staging->sent += staging->unsent;
        staging->unsent = 0;
    }
    return true;
}

static bool copy_content(int to, int from)
{
    ssize_t count;
    for (off_t offset = 0; (count = sendfile(to, from, &offset, COPY_STEP)) > 0;)
        continue;
    return count == 0;
}

bool staging_append(struct staging *staging, const char *source, struct error *err)
{
    struct stat status;
    auto_close int fd = open(source, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return path_error(err, "read", source);
    if (!S_ISREG(status.st_mode))
        return error_set(err, ERROR_INVALID, "path '%s' is not a regular file", source);
    return copy_content(staging->fd, fd) || path_error(err, "write", staging->destination);
}

static bool write_metadata(int fd, json_t *metadata)
{
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value) {
        auto_free char *name = xasprintf(ENTRY_METADATA_PREFIX "%s", key);
        if (fsetxattr(fd, name, json_string_value(value), json_string_length(value), 0) < 0)
            return false;
    }
    return true;
}

static void remove_metadata(int fd)
{
    char names[XATTR_NAMES_MAX];
    ssize_t total = flistxattr(fd, names, sizeof(names));
    for (ssize_t at = 0; at < total; at += (ssize_t)strlen(names + at) + 1)
        if (text_after(names + at, ENTRY_METADATA_PREFIX))
            fremovexattr(fd, names + at);
}

/* For a file that has other names, or is a mount point. Its room is reserved first where the file
 * system can, so that a full disk still leaves it whole. */
static bool overwrite(const struct staging *staging, json_t *metadata)
{
    struct stat staged;
    auto_close int fd = open(staging->destination, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || fstat(staging->fd, &staged) < 0 ||
        (fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, staged.st_size) < 0 && errno == ENOSPC))
        return false;
    remove_metadata(fd);
    return copy_content(fd, staging->fd) && ftruncate(fd, staged.st_size) == 0 &&
           write_metadata(fd, metadata) && (!staging->sparse || fsync(fd) == 0);
}

bool staging_commit(struct staging *staging, json_t *metadata, struct error *err)
{
    if (!write_metadata(staging->fd, metadata))
        return path_error(err, "store the metadata of", staging->destination);
    if (!staging->temporary)
        return true;
    if (!write_out(staging, err))
        return false;
    if (!staging->keep_inode && rename(staging->temporary, staging->destination) == 0) {
        free(take_pointer(&staging->temporary));
        return true;
    }
    return ((staging->keep_inode || errno == EBUSY) && overwrite(staging, metadata)) ||
           path_error(err, "replace", staging->destination);
}

void staging_end(struct staging *staging)
{
    close_fd(&staging->fd);
    if (staging->temporary)
        unlink(staging->temporary);
    free(staging->temporary);
    free(staging->destination);
    *staging = STAGING_INIT;
}
