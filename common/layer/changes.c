#include "common/layer/changes.h"

#include <fcntl.h>
#include <sys/xattr.h>

#include "common/base/alloc.h"
#include "common/base/message.h"
#include "common/base/text.h"
#include "common/layer/walk.h"

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_MARKER ".wh..wh..opq"

enum {
    /* Keeps a listing within one message of the channel. */
    LISTED_PATH_BYTES_MAX = 20 << 20
};

struct reading {
    dev_t device;
    struct tar_writer *writer;
    Cube__AgentChanges list;
    size_t path_bytes;
};

static bool is_whiteout(const struct stat *status)
{
    return S_ISCHR(status->st_mode) && status->st_rdev == 0;
}

static bool is_opaque(const struct walk_entry *entry)
{
    if (!S_ISDIR(entry->status.st_mode))
        return false;
    auto_close int fd =
        openat(entry->folder, entry->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    char value = 0;
    return fd >= 0 &&
           (fgetxattr(fd, "user.overlay.opaque", &value, 1) == 1 ||
            fgetxattr(fd, "trusted.overlay.opaque", &value, 1) == 1) &&
           value == 'y';
}

static bool read_upper(int upper, walk_visitor *visit, struct reading *reading, struct error *err)
{
    struct stat status;
    if (fstat(upper, &status) < 0)
        return error_from_errno(err, "examine the writable layer");
    reading->device = status.st_dev;
    return walk_tree(upper, visit, reading, err);
}

static bool export_entry(struct walk_entry *entry, void *context, struct error *err)
{
    const struct reading *reading = context;
    entry->descend &= entry->status.st_dev == reading->device;
    if (text_after(entry->name, WHITEOUT_PREFIX))
        return error_set(err, ERROR_INVALID,
                         "an image cannot hold '/%s': that name is a whiteout's", entry->path);
    if (is_whiteout(&entry->status)) {
        int folder_length = (int)(strlen(entry->path) - strlen(entry->name));
        auto_free char *marker =
            xasprintf("%.*s" WHITEOUT_PREFIX "%s", folder_length, entry->path, entry->name);
        return tar_writer_add_marker(reading->writer, marker, err);
    }
    if (!tar_writer_add(reading->writer, entry->folder, entry->name, &entry->status, entry->path,
                        err))
        return false;
    if (!is_opaque(entry))
        return true;
    auto_free char *marker = xasprintf("%s/" OPAQUE_MARKER, entry->path);
    return tar_writer_add_marker(reading->writer, marker, err);
}

bool layer_export(int upper, uint32_t id_shift, tar_sink *sink, void *context, struct error *err)
{
    struct reading reading = {.writer = tar_writer_new(id_shift, sink, context)};
    bool whole =
        read_upper(upper, export_entry, &reading, err) && tar_writer_finish(reading.writer, err);
    tar_writer_free(reading.writer);
    return whole;
}

static int64_t nanoseconds(struct timespec time)
{
    /* Unsigned, since a sandbox can set a time that overflows. */
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

static bool list_entry(struct walk_entry *entry, void *context, struct error *err)
{
    struct reading *reading = context;
    entry->descend &= entry->status.st_dev == reading->device;
    auto_free char *path = xasprintf("/%s", entry->path);
    reading->path_bytes += strlen(path);
    if (reading->list.n_changes == LAYER_CHANGES_MAX || reading->path_bytes > LISTED_PATH_BYTES_MAX)
        return error_set(err, ERROR_TOO_LARGE, "too many files have changed: at most %d are listed",
                         LAYER_CHANGES_MAX);

    Cube__AgentChange change = CUBE__AGENT_CHANGE__INIT;
    change.path = (ProtobufCBinaryData){strlen(path), (uint8_t *)path};
    change.mode = is_whiteout(&entry->status) ? 0 : entry->status.st_mode;
    change.size = (uint64_t)entry->status.st_size;
    change.modified_ns = nanoseconds(entry->status.st_mtim);
    change.changed_ns = nanoseconds(entry->status.st_ctim);
    change.opaque = is_opaque(entry);
    array_append(reading->list.changes, reading->list.n_changes, message_copy(&change));
    return true;
}

Cube__AgentChanges *layer_list(int upper, struct error *err)
{
    struct reading reading = {.list = CUBE__AGENT_CHANGES__INIT};
    bool whole = read_upper(upper, list_entry, &reading, err);
    Cube__AgentChanges *changes = whole ? message_copy(&reading.list) : NULL;
    for (size_t i = 0; i < reading.list.n_changes; i++)
        message_free(reading.list.changes[i]);
    free(reading.list.changes);
    return changes;
}
