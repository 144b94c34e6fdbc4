#include "nodelet/machine/changes.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/channel/channel.h"
#include "common/channel/untrusted.h"
#include "common/layer/changes.h"
#include "nodelet/backend/backend.h"

enum {
    AGENT_TIMEOUT_MS = 60000
};

struct listing {
    const struct machine *machine;
    Cube__AgentChanges *changes;
};

static bool list_work(void *argument, struct error *err)
{
    struct listing *listing = argument;
    auto_close int upper = listing->machine->backend->open_changes(listing->machine, err);
    listing->changes = upper < 0 ? NULL : layer_list(upper, err);
    return listing->changes != NULL;
}

Cube__AgentChanges *machine_list_changes(const struct machine *machine, struct error *err)
{
    struct listing listing = {.machine = machine};
    if (machine->backend->open_changes)
        task_offload(list_work, &listing, err);
    else
        channel_call(machine->channel, "ListChanges", NULL, &listing.changes,
                     AGENT_TIMEOUT_MS * time_scale(), err);
    return listing.changes;
}

struct archive_file {
    const struct machine *machine;
    int fd;
    uint64_t size, max_size;
    int64_t deadline;
    const void *chunk;
    size_t chunk_size;
};

static bool append(const void *data, size_t size, void *context, struct error *err)
{
    struct archive_file *file = context;
    if (deadline_left(file->deadline) == 0)
        return error_set(err, ERROR_TIMEOUT, "the changed files did not arrive in time");
    file->size += size;
    if (file->size > file->max_size)
        return error_set(err, ERROR_TOO_LARGE, "the changed files are over %" PRIu64 " MiB",
                         file->max_size / MIB);
    return file_write_all(file->fd, data, size) || error_from_errno(err, "write the layer");
}

static bool append_work(void *argument, struct error *err)
{
    struct archive_file *file = argument;
    return append(file->chunk, file->chunk_size, file, err);
}

static bool append_on_worker(const void *data, size_t size, void *context, struct error *err)
{
    struct archive_file *file = context;
    file->chunk = data;
    file->chunk_size = size;
    return task_offload(append_work, file, err);
}

static bool export_work(void *argument, struct error *err)
{
    struct archive_file *file = argument;
    auto_close int upper = file->machine->backend->open_changes(file->machine, err);
    return upper >= 0 && layer_export(upper, 0, append, file, err);
}

bool machine_export_changes(const struct machine *machine, int fd, uint64_t max_size,
                            int64_t timeout_ms, struct error *err)
{
    struct archive_file file = {
        .machine = machine, .fd = fd, .max_size = max_size, .deadline = deadline_after(timeout_ms)};
    if (machine->backend->open_changes)
        return task_offload(export_work, &file, err);
    int64_t stall_ms = AGENT_TIMEOUT_MS * time_scale();
    auto_close int stream =
        channel_open(machine->channel, "ExportChanges", NULL, NULL, stall_ms, err);
    if (stream >= 0 && channel_receive(stream, append_on_worker, &file, stall_ms, err))
        return true;
    if (err)
        err->code = untrusted_code(err->code);
    return false;
}
