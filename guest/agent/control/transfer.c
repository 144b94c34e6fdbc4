/* Calls that move whole trees. Each runs in a worker, which also does its I/O on the connection. */
#include "common/base/text.h"
#include "common/layer/changes.h"
#include "guest/agent/control/calls.h"
#include "guest/agent/file/archive.h"
#include "guest/agent/system/machine.h"

struct reception {
    int fd;
    tar_sink *sink;
    void *sink_context;
    struct error failure;
};

static bool send_piece(const void *data, size_t size, void *context, struct error *err)
{
    const struct call *call = context;
    return channel_send(call->fd, data, size, TASK_FOREVER, err);
}

static bool end_stream(const struct call *call, bool whole, const struct error *failure)
{
    return channel_send_end(call->fd, whole ? NULL : failure, TASK_FOREVER, NULL) && whole;
}

static bool export_path(void *argument, struct error *err)
{
    struct call *call = argument;
    const Cube__AgentPath *request = call->request;
    return call_reply(call, NULL, err) &&
           end_stream(call, archive_export(request->path, send_piece, call, err), err);
}

bool call_export(struct call *call, struct error *err)
{
    return task_offload(export_path, call, err);
}

static bool export_changes(void *argument, struct error *err)
{
    struct call *call = argument;
    int upper = machine_upper_folder(err);
    return upper >= 0 && call_reply(call, NULL, err) &&
           end_stream(call, layer_export(upper, 0, send_piece, call, err), err);
}

bool call_export_changes(struct call *call, struct error *err)
{
    return task_offload(export_changes, call, err);
}

static bool list_changes(void *call, struct error *err)
{
    int upper = machine_upper_folder(err);
    auto_message Cube__AgentChanges *changes = upper >= 0 ? layer_list(upper, err) : NULL;
    return changes && call_reply(call, changes, err);
}

bool call_list_changes(struct call *call, struct error *err)
{
    return task_offload(list_changes, call, err);
}

/* After a failure the rest is still read, so that the host gets to hear the cause. */
static bool take_piece(const void *data, size_t size, void *context, struct error *err)
{
    (void)err;
    struct reception *reception = context;
    if (!reception->failure.code)
        reception->sink(data, size, reception->sink_context, &reception->failure);
    return true;
}

static bool receive_archive(tar_sink *sink, void *sink_context, void *context, struct error *err)
{
    struct call *call = context;
    struct reception reception = {call->fd, sink, .sink_context = sink_context};
    if (!call_reply(call, NULL, err))
        return false;
    call->replied = false; /* the outcome is a second reply */
    if (!channel_receive(call->fd, take_piece, &reception, TASK_FOREVER, err))
        return false;
    return !reception.failure.code ||
           error_set(err, reception.failure.code, "%s", reception.failure.message);
}

static bool extract(void *argument, struct error *err)
{
    struct call *call = argument;
    const Cube__AgentExtract *request = call->request;
    struct account owner;
    bool chosen = !text_empty(request->owner);
    return (!chosen || account_find(request->owner, &owner, err)) &&
           archive_extract(request->directory, chosen ? &owner : NULL, receive_archive, call, err);
}

bool call_extract(struct call *call, struct error *err)
{
    return task_offload(extract, call, err);
}
