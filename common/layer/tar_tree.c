#include "common/layer/tar_tree.h"

#include <fcntl.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/layer/walk.h"

struct adding {
    struct tar_writer *writer;
    dev_t device;
    const char *prefix;
};

static bool add_entry(struct walk_entry *entry, void *context, struct error *err)
{
    const struct adding *adding = context;
    entry->descend &= entry->status.st_dev == adding->device;
    auto_free char *path =
        xasprintf("%s%s%s", adding->prefix, *adding->prefix ? "/" : "", entry->path);
    return tar_writer_add(adding->writer, entry->folder, entry->name, &entry->status, path, err);
}

bool tar_add_content(struct tar_writer *writer, const char *folder, const char *prefix,
                     struct error *err)
{
    struct stat status;
    auto_close int root = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0 || fstat(root, &status) < 0)
        return error_from_errno(err, "read %s", folder);
    return walk_tree(root, add_entry, &(struct adding){writer, status.st_dev, prefix}, err);
}

bool tar_write_tree(const char *path, const char *name, tar_sink *sink, void *context,
                    struct error *err)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return error_from_errno(err, "read %s", path);
    struct tar_writer *writer = tar_writer_new(0, sink, context);
    bool whole = tar_writer_add(writer, AT_FDCWD, path, &status, name, err) &&
                 (!S_ISDIR(status.st_mode) || tar_add_content(writer, path, name, err)) &&
                 tar_writer_finish(writer, err);
    tar_writer_free(writer);
    return whole;
}
