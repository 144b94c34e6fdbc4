#include "common/base/file.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

char *file_read(const char *path, size_t max_size, size_t *size, struct error *err)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        error_format_errno(err, "open %s", path);
        return NULL;
    }
    /* Files in /proc have no size, so read to the end. */
    size_t length = 0, room = 4096;
    auto_free char *data = xmalloc(room);
    for (;;) {
        ssize_t count = read(fd, data + length, room - length - 1);
        if (count == 0)
            break;
        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0) {
            error_format_errno(err, "read %s", path);
            return NULL;
        }
        length += (size_t)count;
        if (length > max_size) {
            error_format(err, ERROR_TOO_LARGE, "%s is larger than %zu bytes", path, max_size);
            return NULL;
        }
        if (length + 1 == room) {
            room *= 2;
            data = xreallocarray(data, room, 1);
        }
    }
    data[length] = '\0';
    if (size)
        *size = length;
    return take_pointer(&data);
}

static bool replace(const char *path, const void *data, size_t size, mode_t mode, bool durable,
                    struct error *err)
{
    auto_free char *temporary = xasprintf("%s.tmp-XXXXXX", path);
    auto_close int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(err, "create %s", path);
    if (fchmod(fd, mode) < 0 || !file_write_all(fd, data, size) || (durable && fsync(fd) < 0) ||
        rename(temporary, path) < 0) {
        error_format_errno(err, "write %s", path);
        unlink(temporary);
        return false;
    }
    return !durable || file_sync(dirname(temporary), err);
}

bool file_replace(const char *path, const void *data, size_t size, mode_t mode, struct error *err)
{
    return replace(path, data, size, mode, true, err);
}

bool file_replace_volatile(const char *path, const void *data, size_t size, mode_t mode,
                           struct error *err)
{
    return replace(path, data, size, mode, false, err);
}

bool file_write_setting(const char *path, const char *text, struct error *err)
{
    auto_close int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || write(fd, text, strlen(text)) < 0)
        return error_from_errno(err, "write \"%s\" to %s", text, path);
    return true;
}

/* Accounts for one read or write. False if the transfer cannot go on. */
static bool advance(ssize_t count, size_t *done)
{
    if (count == 0)
        errno = ENODATA;
    if (count <= 0)
        return errno == EINTR;
    *done += (size_t)count;
    return true;
}

bool file_write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;)
        if (!advance(write(fd, (const char *)data + done, size - done), &done))
            return false;
    return true;
}

bool file_write_at(int fd, const void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;)
        if (!advance(pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done)),
                     &done))
            return false;
    return true;
}

bool file_read_at(int fd, void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;)
        if (!advance(pread(fd, (char *)data + done, size - done, (off_t)(offset + done)), &done))
            return false;
    return true;
}

bool file_copy_range(int from, uint64_t from_offset, int to, uint64_t to_offset, uint64_t size)
{
    off_t in = (off_t)from_offset, out = (off_t)to_offset;
    ssize_t count;
    while (size > 0 && (count = copy_file_range(from, &in, to, &out, size, 0)) > 0)
        size -= (uint64_t)count;

    /* Whatever stopped the kernel either does not apply to plain reads, or is reported by them. */
    char buffer[32 * KIB];
    while (size > 0) {
        size_t part = MIN(size, sizeof buffer);
        if (!file_read_at(from, buffer, part, (uint64_t)in) ||
            !file_write_at(to, buffer, part, (uint64_t)out))
            return false;
        in += (off_t)part;
        out += (off_t)part;
        size -= part;
    }
    return true;
}

bool file_link_or_copy(const char *from, const char *to, struct error *err)
{
    if (link(from, to) == 0)
        return true;
    if (errno != EXDEV && errno != EMLINK && errno != EPERM)
        return error_from_errno(err, "link %s to %s", from, to);

    struct stat status;
    auto_close int in = open(from, O_RDONLY | O_CLOEXEC);
    if (in < 0 || fstat(in, &status) < 0)
        return error_from_errno(err, "open %s", from);
    auto_close int out = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, status.st_mode & 0777);
    if (out < 0)
        return error_from_errno(err, "create %s", to);
    if (file_copy_range(in, 0, out, 0, (uint64_t)status.st_size) && fsync(out) == 0)
        return true;
    error_format_errno(err, "copy %s to %s", from, to);
    unlink(to);
    return false;
}

bool file_sync(const char *path, struct error *err)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) < 0)
        return error_from_errno(err, "sync %s", path);
    return true;
}

bool folder_make(const char *path, mode_t mode, struct error *err)
{
    if (mkdir(path, mode) == 0 || errno == EEXIST)
        return true;
    if (errno != ENOENT || !*path)
        return error_from_errno(err, "make folder %s", path);
    auto_free char *copy = xstrdup(path);
    const char *parent = dirname(copy);
    if (!text_equal(parent, ".") && !folder_make(parent, mode, err))
        return false;
    return mkdir(path, mode) == 0 || errno == EEXIST ||
           error_from_errno(err, "make folder %s", path);
}

/* Removes what needs no descent. Sets *child to a folder that is not empty, or to -1 if nothing is
 * left. */
static bool remove_entries(int folder, int *child)
{
    *child = -1;
    int listing = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_closedir DIR *entries = listing < 0 ? NULL : fdopendir(listing);
    if (!entries) {
        close_fd(&listing);
        return false;
    }
    for (struct dirent *entry; (entry = readdir(entries));) {
        const char *name = entry->d_name;
        if (text_equal(name, ".") || text_equal(name, ".."))
            continue;
        if (entry->d_type != DT_DIR && (unlinkat(folder, name, 0) == 0 || errno == ENOENT))
            continue;
        if (entry->d_type != DT_DIR && errno != EISDIR)
            return false;
        if (unlinkat(folder, name, AT_REMOVEDIR) == 0 || errno == ENOENT)
            continue;
        /* A mount point fails with EBUSY, so none is entered. */
        if (errno != ENOTEMPTY && errno != EEXIST)
            return false;
        if (geteuid() != 0 && fchmodat(folder, name, 0700, AT_SYMLINK_NOFOLLOW) < 0 &&
            errno != EPERM)
            return false;
        *child = openat(folder, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        return *child >= 0;
    }
    return true;
}

bool folder_empty(const char *path, struct error *err)
{
    /* One descriptor walks down and up, so that depth costs no stack. The way back is checked, in
     * case a folder was moved meanwhile. */
    auto_close int folder = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    auto_free ino_t *parents = NULL;
    size_t depth = 0;
    for (;;) {
        int next;
        struct stat status;
        if (folder < 0 || fstat(folder, &status) < 0 || !remove_entries(folder, &next))
            return error_from_errno(err, "remove the content of %s", path);
        if (next >= 0) {
            array_append(parents, depth, status.st_ino);
        } else if (depth == 0) {
            return true;
        } else {
            next = openat(folder, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
            if (next >= 0 && (fstat(next, &status) < 0 || status.st_ino != parents[--depth])) {
                close(next);
                return error_set(err, ERROR_CONFLICT, "%s changed while being removed", path);
            }
        }
        close_fd(&folder);
        folder = next;
    }
}

bool tree_remove(const char *path, struct error *err)
{
    if (unlink(path) == 0 || errno == ENOENT || (errno == EISDIR && rmdir(path) == 0))
        return true;
    if (errno != ENOTEMPTY && errno != EEXIST)
        return error_from_errno(err, "remove %s", path);
    return folder_empty(path, err) &&
           (rmdir(path) == 0 || error_from_errno(err, "remove %s", path));
}
