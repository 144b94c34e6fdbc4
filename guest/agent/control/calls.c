#include "guest/agent/control/calls.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/text.h"
#include "guest/agent/control/listener.h"
#include "guest/agent/system/affinity.h"
#include "guest/agent/system/balloon.h"
#include "guest/agent/system/claim.h"
#include "guest/agent/system/journal.h"
#include "guest/agent/system/machine.h"
#include "guest/agent/system/oom.h"
#include "guest/agent/system/usage.h"
#include "guest/agent/system/volume.h"

bool call_reply(struct call *call, const void *body, struct error *err)
{
    call->replied = true;
    return channel_write_reply(call->fd, body, NULL, TASK_FOREVER, err);
}

static bool ping(struct call *call, struct error *err)
{
    Cube__AgentInfo info = CUBE__AGENT_INFO__INIT;
    info.envd_version = ENVD_VERSION;
    return call_reply(call, &info, err);
}

static bool claim(struct call *call, struct error *err)
{
    return claim_apply(call->request, err) && ping(call, err);
}

static bool metrics(struct call *call, struct error *err)
{
    Cube__AgentMetrics now;
    affinity_review();
    return usage_read(&now, err) && call_reply(call, &now, err);
}

static bool read_log(struct call *call, struct error *err)
{
    const Cube__AgentLogQuery *query = call->request;
    Cube__AgentLogEntry *entries[JOURNAL_ENTRIES_MAX];
    Cube__AgentLog log = CUBE__AGENT_LOG__INIT;
    log.entries = entries;
    log.n_entries = journal_read(query->after, entries);
    return call_reply(call, &log, err);
}

static bool write_out(void *argument, struct error *err)
{
    const Cube__AgentSync *request = argument;
    auto_close int root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0 || syncfs(root) < 0)
        return error_from_errno(err, "write out the root file system");
    return !request->drop_caches || machine_drop_caches(err);
}

static bool sync_root(struct call *call, struct error *err)
{
    Cube__AgentSync *request = (void *)call->request;
    return request->freeze ? machine_freeze(write_out, request, err)
                           : task_offload(write_out, request, err);
}

/* On the loop, since every worker may be stuck in a write to the frozen disk. */
static bool thaw(struct call *call, struct error *err)
{
    (void)call;
    return machine_thaw(err);
}

static bool report_free_pages(struct call *call, struct error *err)
{
    (void)call;
    return balloon_start(err);
}

static bool count_oom_kills(struct call *call, struct error *err)
{
    char byte;
    int file = -1;
    if (!call_reply(call, NULL, err) ||
        !stream_read_fds(call->fd, &byte, 1, &file, &(size_t){1}, TASK_FOREVER, err))
        return false;
    oom_count_from(file);
    return true;
}

static bool disconnect(struct call *call, struct error *err)
{
    (void)call, (void)err;
    listener_disconnect_streams();
    return true;
}

static const char *path_of(const struct call *call)
{
    return ((const Cube__AgentPath *)call->request)->path;
}

static bool reply_with_status(void *argument, struct error *err)
{
    struct call *call = argument;
    struct stat status = {0};
    if (stat(path_of(call), &status) < 0 && errno != ENOENT && errno != ENOTDIR)
        return error_from_errno(err, "examine %s", path_of(call));
    Cube__AgentStat reply = CUBE__AGENT_STAT__INIT;
    reply.mode = status.st_mode;
    reply.size = (uint64_t)status.st_size;
    return call_reply(call, &reply, err);
}

static bool stat_path(struct call *call, struct error *err)
{
    return task_offload(reply_with_status, call, err);
}

static bool open_volume(struct call *call, struct error *err)
{
    return volume_offer(path_of(call), call->fd, err);
}

static bool mount_volume(struct call *call, struct error *err)
{
    return volume_mount(call->request, err);
}

static bool unmount_volume(struct call *call, struct error *err)
{
    return volume_unmount(path_of(call), err);
}

static const struct {
    const char *name;
    call_handler *handle;
} methods[] = {
    {"Ping", ping},
    {"Claim", claim},
    {"Exec", call_exec},
    {"Steer", call_steer},
    {"Metrics", metrics},
    {"ReadLog", read_log},
    {"Sync", sync_root},
    {"Thaw", thaw},
    {"ReportFreePages", report_free_pages},
    {"CountOomKills", count_oom_kills},
    {"Disconnect", disconnect},
    {"Park", call_park},
    {"Stat", stat_path},
    {"Export", call_export},
    {"Extract", call_extract},
    {"ExportChanges", call_export_changes},
    {"ListChanges", call_list_changes},
    {"OpenVolume", open_volume},
    {"MountVolume", mount_volume},
    {"UnmountVolume", unmount_volume},
};

static bool dispatch(struct call *call, const Cube__ChannelOpen *open, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(methods); i++) {
        if (!text_equal(methods[i].name, open->method))
            continue;
        const ProtobufCMethodDescriptor *method = protobuf_c_service_descriptor_get_method_by_name(
            &cube__agent__descriptor, open->method);
        auto_message void *request = message_unpack(method->input, open->body.data, open->body.len);
        if (!request)
            return error_set(err, ERROR_INVALID, "the request to %s is malformed", open->method);
        call->request = request;
        return methods[i].handle(call, err);
    }
    return error_set(err, ERROR_UNSUPPORTED,
                     "the sandbox's agent is too old for %s; rebuild its template", open->method);
}

void calls_serve(int fd, const Cube__ChannelOpen *open)
{
    struct call call = {.fd = fd};
    struct error err = {0};
    bool handled = dispatch(&call, open, &err);
    if (!call.replied)
        channel_write_reply(fd, NULL, handled ? NULL : &err, TASK_FOREVER, NULL);
}
