#include "guest/agent/file/archive.h"

#include <fcntl.h>
#include <sys/xattr.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "guest/agent/file/path.h"
#include "guest/agent/file/staging.h"
#include "guest/agent/file/tar_reader.h"

#define MOVED_NAME "moved"

struct extraction {
    const char *directory;
    const struct account *owner;
    struct account folder_owner; /* of folders that the archive implies */
    char path[PATH_MAX];
    int file;
    bool created;
};

static bool export_tree(struct tar_writer *writer, const char *path, struct error *err)
{
    auto_free char *real = realpath(path, NULL);
    struct stat status;
    if (!real || stat(real, &status) < 0)
        return path_error(err, "export", path);
    if (!S_ISDIR(status.st_mode))
        return tar_writer_add(writer, AT_FDCWD, real, &status, path_name(path), err);
    return tar_add_content(writer, real, "", err);
}

bool archive_export(const char *path, tar_sink *sink, void *context, struct error *err)
{
    struct tar_writer *writer = tar_writer_new(0, sink, context);
    bool whole = export_tree(writer, path, err) && tar_writer_finish(writer, err);
    tar_writer_free(writer);
    return whole;
}

static bool place(const struct extraction *extraction, const char *name, char out[PATH_MAX],
                  struct error *err)
{
    auto_free char *fenced = xasprintf("/%s/", name);
    if (strstr(fenced, "/../"))
        return error_set(err, ERROR_INVALID, "the archive's '%s' leads outside its folder", name);
    auto_free char *joined = xasprintf("%s%s", extraction->directory, fenced);
    return path_resolve(joined, "/", "", out, err);
}

static bool create(struct extraction *extraction, const struct tar_member *member,
                   struct error *err)
{
    const char *path = extraction->path;
    char original[PATH_MAX];
    int result;
    switch (member->type) {
    case TAR_FILE:
        result = extraction->file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        break;
    case TAR_FOLDER:
        result = mkdir(path, 0700);
        break;
    case TAR_SYMLINK:
        result = symlink(member->target, path);
        break;
    case TAR_FIFO:
        result = mkfifo(path, 0600);
        break;
    case TAR_HARD_LINK:
        if (!place(extraction, member->target, original, err))
            return false;
        result = link(original, path);
        break;
    default:
        return error_set(err, ERROR_INVALID, "the archive's '%s' is a device or of an unknown type",
                         member->path);
    }
    return result >= 0 || path_error(err, "create", path);
}

static bool begin_member(const struct tar_member *member, void *context, struct error *err)
{
    struct extraction *extraction = context;
    struct stat status;
    extraction->created = false;
    if (!place(extraction, member->path, extraction->path, err))
        return false;
    if (member->type == TAR_FOLDER && stat(extraction->path, &status) == 0 &&
        S_ISDIR(status.st_mode))
        return true;

    auto_free char *parent = path_folder(extraction->path);
    if (!path_make_folders(parent, &extraction->folder_owner, err))
        return false;
    if (unlink(extraction->path) < 0 && errno != ENOENT)
        return path_error(err, "replace", extraction->path);
    extraction->created = create(extraction, member, err);
    return extraction->created;
}

static bool write_content(const void *data, size_t size, void *context, struct error *err)
{
    const struct extraction *extraction = context;
    return file_write_all(extraction->file, data, size) ||
           path_error(err, "write", extraction->path);
}

/* In this order, since a change of owner clears set-user-ID and capabilities. */
static bool end_member(const struct tar_member *member, void *context, struct error *err)
{
    struct extraction *extraction = context;
    const struct account *owner = extraction->owner;
    const char *path = extraction->path;
    close_fd(&extraction->file);
    if (!extraction->created || member->type == TAR_HARD_LINK)
        return true;

    struct timespec times[2] = {{.tv_sec = (time_t)member->mtime},
                                {.tv_sec = (time_t)member->mtime}};
    if (lchown(path, owner ? owner->uid : (uid_t)member->uid,
               owner ? owner->gid : (gid_t)member->gid) < 0 ||
        (member->type != TAR_SYMLINK && chmod(path, (mode_t)member->mode) < 0) ||
        utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW) < 0)
        return path_error(err, "set the owner, mode and time of", path);
    for (size_t i = 0; i < member->xattr_count; i++) {
        const struct tar_xattr *xattr = &member->xattrs[i];
        if (lsetxattr(path, xattr->name, xattr->value, xattr->size, 0) < 0 && errno != ENOTSUP &&
            errno != EPERM)
            return path_error(err, "set an attribute of", path);
    }
    return true;
}

static bool feed(const void *data, size_t size, void *reader, struct error *err)
{
    return tar_reader_feed(reader, data, size, err);
}

bool archive_extract(const char *directory, const struct account *owner, archive_source *source,
                     void *context, struct error *err)
{
    static const struct tar_handler handler = {begin_member, write_content, end_member};
    struct extraction extraction = {.directory = directory, .owner = owner, .file = -1};
    extraction.folder_owner.uid = owner ? owner->uid : geteuid();
    extraction.folder_owner.gid = owner ? owner->gid : getegid();
    if (!place(&extraction, "", extraction.path, err) ||
        !path_make_folders(extraction.path, &extraction.folder_owner, err))
        return false;

    struct tar_reader *reader = tar_reader_new(&handler, &extraction);
    bool whole = source(feed, reader, context, err) && tar_reader_finish(reader, err);
    tar_reader_free(reader);
    close_fd(&extraction.file);
    return whole;
}

static bool export_for_move(tar_sink *sink, void *sink_context, void *source, struct error *err)
{
    struct stat status;
    return lstat(source, &status) == 0 ? tar_write_tree(source, MOVED_NAME, sink, sink_context, err)
                                       : path_error(err, "move", source);
}

bool archive_move(const char *source, const char *destination, struct error *err)
{
    auto_free char *parent = path_folder(destination);
    auto_free char *real_parent = realpath(parent, NULL);
    auto_free char *real_source = realpath(source, NULL);
    const char *rest = real_parent && real_source ? text_after(real_parent, real_source) : NULL;
    if (text_equal(source, "/") || (rest && (!*rest || *rest == '/')))
        return error_set(err, ERROR_INVALID, "cannot move '%s' into itself", source);

    auto_free char *scratch = staging_name(parent, STAGING_NEW);
    auto_free char *copy = path_child(scratch, MOVED_NAME);
    bool copied =
        archive_extract(scratch, NULL, export_for_move, (void *)source, err) &&
        (rename(copy, destination) == 0 || path_error(err, "move a file to", destination));
    tree_remove(scratch, NULL);
    return copied && tree_remove(source, err);
}
