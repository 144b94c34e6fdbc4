#include "nodelet/service/service.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/channel/tunnel.h"
#include "common/config/layout.h"
#include "nodelet/checkpoint/checkpoint.h"
#include "nodelet/door/links.h"
#include "nodelet/sandbox/lifecycle.h"
#include "nodelet/sandbox/monitor.h"
#include "nodelet/service/report.h"

enum {
    DIAL_TIMEOUT_MS = 10000
};

#define HANDLER(name)                                                                              \
    static bool name(struct rpc_call *call, const void *request,                                   \
                     __attribute__((unused)) void *context, struct error *err)

/* Takes the message, which is NULL after a failure. */
static bool reply_with(struct rpc_call *call, void *message)
{
    auto_message void *owned = message;
    return owned && rpc_reply(call, owned);
}

static bool reply_with_sandbox(struct rpc_call *call, const struct sandbox *sandbox)
{
    Cube__NodeResources resources = machine_resources_to_message(&sandbox->resources);
    Cube__NodeSandbox reply = report_sandbox(sandbox);
    reply.resources = &resources;
    reply.backend = sandbox->machine ? (char *)sandbox->machine->backend->name : "";
    reply.envd_version = sandbox->machine ? sandbox->machine->envd_version : "";
    return rpc_reply(call, &reply);
}

HANDLER(serve_create)
{
    const Cube__NodeCreateRequest *create = request;
    auto_release struct sandbox *sandbox = lifecycle_create(create->spec, err);
    return sandbox && reply_with_sandbox(call, sandbox);
}

HANDLER(serve_kill)
{
    (void)call, (void)err;
    const Cube__NodeSandboxRef *ref = request;
    lifecycle_kill(ref->sandbox_id);
    return true;
}

HANDLER(serve_pause)
{
    const Cube__NodePauseRequest *pause = request;
    /* A pause must not begin once its caller has gone, who may then move the deadline. */
    const struct sandbox *busy = sandbox_peek(pause->sandbox_id);
    if (pause->overdue && busy && busy->moving)
        return error_set(err, ERROR_UNAVAILABLE, "sandbox %s is still being saved", busy->id);
    auto_release struct sandbox *sandbox = sandbox_hold(pause->sandbox_id, err);
    if (sandbox && rpc_time_left(call) == 0)
        return error_set(err, ERROR_TIMEOUT, "sandbox %s was busy for too long", sandbox->id);
    return sandbox && lifecycle_pause(sandbox, pause, err) && reply_with_sandbox(call, sandbox);
}

HANDLER(serve_resume)
{
    const Cube__NodeSandboxRef *ref = request;
    auto_release struct sandbox *sandbox = sandbox_hold(ref->sandbox_id, err);
    return sandbox && lifecycle_resume(sandbox, err) && reply_with_sandbox(call, sandbox);
}

HANDLER(serve_checkpoint)
{
    const Cube__NodeCheckpointRef *ref = request;
    auto_release struct sandbox *sandbox = sandbox_hold_running(ref->sandbox_id, err);
    auto_message Cube__StoredCheckpoint *manifest =
        sandbox ? lifecycle_checkpoint(sandbox, ref->checkpoint_id, ref->files_only, err) : NULL;
    if (!manifest)
        return false;
    Cube__NodeCheckpoint reply = CUBE__NODE_CHECKPOINT__INIT;
    reply.checkpoint_id = ref->checkpoint_id;
    reply.memory_kept = manifest->has_memory;
    reply.size_bytes = manifest->size_bytes;
    reply.held_bytes = manifest->held_bytes;
    return rpc_reply(call, &reply);
}

HANDLER(serve_rollback)
{
    const Cube__NodeCheckpointRef *ref = request;
    auto_release struct sandbox *sandbox = sandbox_hold_running(ref->sandbox_id, err);
    return sandbox && lifecycle_rollback(sandbox, ref->checkpoint_id, err) &&
           reply_with_sandbox(call, sandbox);
}

HANDLER(serve_diff)
{
    const Cube__NodeCheckpointRef *ref = request;
    auto_release struct sandbox *sandbox = sandbox_hold_running(ref->sandbox_id, err);
    return sandbox && reply_with(call, lifecycle_diff(sandbox, ref->checkpoint_id, err));
}

HANDLER(serve_delete_checkpoint)
{
    (void)call;
    const Cube__NodeCheckpointRef *ref = request;
    auto_free char *folder = checkpoint_folder(ref->checkpoint_id, err);
    if (folder)
        checkpoint_discard(folder);
    return folder != NULL;
}

HANDLER(serve_metrics)
{
    const Cube__NodeSandboxRef *ref = request;
    return reply_with(call, monitor_metrics(ref->sandbox_id, err));
}

HANDLER(serve_logs)
{
    const Cube__NodeSandboxRef *ref = request;
    return reply_with(call, monitor_logs(ref->sandbox_id, err));
}

HANDLER(serve_report)
{
    (void)request, (void)err;
    return reply_with(call, report_make());
}

HANDLER(serve_update_network)
{
    (void)call;
    const Cube__NetworkUpdate *update = request;
    auto_release struct sandbox *sandbox = sandbox_hold(update->sandbox_id, err);
    return sandbox && lifecycle_set_network(sandbox, update->policy, err);
}

void service_add(struct rpc_server *server)
{
    static const struct rpc_method node[] = {
        {"Create", serve_create},
        {"Kill", serve_kill},
        {"Pause", serve_pause},
        {"Resume", serve_resume},
        {"Checkpoint", serve_checkpoint},
        {"Rollback", serve_rollback},
        {"Diff", serve_diff},
        {"DeleteCheckpoint", serve_delete_checkpoint},
        {"Metrics", serve_metrics},
        {"Logs", serve_logs},
        {"Report", serve_report},
    };
    static const struct rpc_method network[] = {{"Update", serve_update_network}};
    rpc_server_add(server, &cube__node__descriptor, node, ARRAY_SIZE(node), NULL);
    rpc_server_add(server, &cube__network__descriptor, network, ARRAY_SIZE(network), NULL);
}

/* A paused sandbox is ERROR_NOT_FOUND too, which makes the proxy ask the scheduler again. */
static char *find_channel(const char *sandbox_id, struct error *err)
{
    char *channel = sandbox_channel(sandbox_id);
    if (!channel)
        error_format(err, ERROR_NOT_FOUND, "sandbox %.64s is not running", sandbox_id);
    return channel;
}

static int dial(const char *sandbox_id, uint16_t port, void *context, struct error *err)
{
    (void)context;
    int64_t timeout_ms = DIAL_TIMEOUT_MS * time_scale();
    auto_free char *channel = find_channel(sandbox_id, err);
    int fd = channel ? channel_dial(channel, port, timeout_ms, err) : -1;
    if (fd >= 0 || !channel || channel_port_closed(err))
        return fd;
    /* If the sandbox was killed, paused or rolled back meanwhile, that is the answer. */
    auto_free char *latest = find_channel(sandbox_id, err);
    return latest && !text_equal(latest, channel) ? channel_dial(latest, port, timeout_ms, err)
                                                  : -1;
}

static void serve_tunnel(int fd, void *context)
{
    tunnel_serve(fd, dial, context);
}

bool service_listen_tunnel(struct error *err)
{
    links_door_offer_tunnel(dial);
    auto_free char *path = report_tunnel_path();
    int listener = stream_listen(path, err);
    if (listener >= 0)
        stream_serve(listener, serve_tunnel, NULL);
    return listener >= 0 && layout_apply(path, err);
}
