#include "scheduler/sandbox/service.h"

#include "scheduler/network/prepare.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/create.h"
#include "scheduler/sandbox/lifecycle.h"
#include "scheduler/sandbox/origin.h"
#include "scheduler/sandbox/query.h"
#include "scheduler/team/quota.h"
#include "scheduler/team/team.h"
#include "scheduler/template/builtins.h"
#include "scheduler/volume/place.h"
#include "scheduler/volume/service.h"

static bool serve_create(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)context;
    const Cube__Sandbox *wanted = ((const Cube__SandboxCreateRequest *)message)->sandbox;
    if (!wanted || !wanted->spec || !wanted->lifecycle || !*wanted->idempotency_key)
        return error_set(err, ERROR_INVALID, "the request does not describe a sandbox");
    volume_await_mounts(wanted->spec);
    auto_message Cube__Sandbox *draft = origin_draft(wanted, err);
    if (!draft && builtins_make(wanted->alias, err))
        draft = origin_draft(wanted, err);
    if (!draft || !volumes_resolve(draft, err) || !network_prepare_spec(draft->spec, err))
        return false;
    auto_message Cube__Sandbox *sandbox = create_sandbox(draft, draft->spec->checkpoint_id, err);
    return sandbox && rpc_reply(call, sandbox);
}

static bool serve_get(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__SandboxRef *ref = message;
    const struct record *record = record_find(ref->team, ref->id, err);
    return record && rpc_reply(call, record->sandbox);
}

static bool serve_list(struct rpc_call *call, const void *query, void *context, struct error *err)
{
    (void)context;
    (void)err;
    auto_message Cube__SandboxPage *page = query_sandboxes(record_table(), query);
    return rpc_reply(call, page);
}

static bool serve_kill(struct rpc_call *call, const void *ref, void *context, struct error *err)
{
    (void)call;
    (void)context;
    auto_record struct record *record = lifecycle_lock_to_kill(ref, err);
    return record && lifecycle_kill(record, err);
}

static bool serve_set_timeout(struct rpc_call *call, const void *message, void *context,
                              struct error *err)
{
    (void)call;
    (void)context;
    const Cube__SandboxTimeoutRequest *request = message;
    auto_record struct record *record = record_lock_ref(request->ref, err);
    return record && lifecycle_set_timeout(record, request->timeout_ms, request->only_extend, err);
}

static bool serve_set_retention(struct rpc_call *call, const void *message, void *context,
                                struct error *err)
{
    (void)call;
    (void)context;
    const Cube__SandboxRetentionRequest *request = message;
    auto_record struct record *record = record_lock_ref(request->ref, err);
    return record && lifecycle_set_retention(record, request->paused_retention_ms, err);
}

static bool check_connect(const struct record *record, const Cube__SandboxConnectRequest *request,
                          struct error *err)
{
    const Cube__Sandbox *sandbox = record->sandbox;
    if (request->must_be_paused && !record_is_paused(record))
        return error_set(err, ERROR_CONFLICT, "sandbox %s is already running", sandbox->spec->id);
    if (request->drop_memory && record_is_paused(record) &&
        sandbox->saved != CUBE__SAVED_STATE__SAVED_STATE_FILES)
        return error_set(err, ERROR_INVALID,
                         "memory: false is not supported on a sandbox that was paused with its "
                         "memory; give it to the pause instead");
    return origin_check_size(sandbox->spec, request->cpus, request->memory_mib, err);
}

static bool serve_connect(struct rpc_call *call, const void *message, void *context,
                          struct error *err)
{
    (void)context;
    const Cube__SandboxConnectRequest *request = message;
    auto_record struct record *record = record_lock_ref(request->ref, err);
    if (!record || !check_connect(record, request, err))
        return false;

    Cube__Lifecycle lifecycle = *record->sandbox->lifecycle;
    if (request->on_timeout_case == CUBE__SANDBOX_CONNECT_REQUEST__ON_TIMEOUT_AUTO_PAUSE)
        lifecycle.auto_pause = request->auto_pause;
    Cube__SandboxConnection connection = CUBE__SANDBOX_CONNECTION__INIT;
    connection.resumed = record_is_paused(record);
    if (!(connection.resumed ? lifecycle_resume(record, request->timeout_ms, &lifecycle, err)
                             : lifecycle_set_timeout(record, request->timeout_ms, true, err)))
        return false;
    connection.sandbox = record->sandbox;
    return rpc_reply(call, &connection);
}

static bool serve_pause(struct rpc_call *call, const void *message, void *context,
                        struct error *err)
{
    (void)context;
    const Cube__SandboxPauseRequest *request = message;
    auto_record struct record *record = record_lock_ref(request->ref, err);
    if (!record)
        return false;
    if (record_is_paused(record))
        return error_set(err, ERROR_CONFLICT, "sandbox %s is already paused", request->ref->id);
    const Cube__Team *team = team_find(request->ref->team, err);
    return team && quota_check_paused(team, usage_of_team(team->name), err) &&
           lifecycle_pause(record, request->files_only, err) && rpc_reply(call, record->sandbox);
}

static bool ask_node(struct rpc_call *call, const Cube__SandboxRef *ref, const char *method,
                     struct error *err)
{
    const struct record *record = record_find(ref->team, ref->id, err);
    Cube__NodeSandboxRef request = CUBE__NODE_SANDBOX_REF__INIT;
    request.sandbox_id = ref->id;
    /* One that is only in the shared store has no metrics and no log. */
    if (record && !*record->sandbox->node)
        return true;
    auto_message void *reply = NULL;
    return record &&
           node_call(record->sandbox->node, &cube__node__descriptor, method, &request, &reply,
                     &(struct rpc_options){.read_only = true}, err) &&
           rpc_reply(call, reply);
}

static bool serve_metrics(struct rpc_call *call, const void *ref, void *context, struct error *err)
{
    (void)context;
    return ask_node(call, ref, "Metrics", err);
}

static bool serve_logs(struct rpc_call *call, const void *ref, void *context, struct error *err)
{
    (void)context;
    return ask_node(call, ref, "Logs", err);
}

static const struct rpc_method methods[] = {
    {"Create", serve_create},
    {"Get", serve_get},
    {"List", serve_list},
    {"Kill", serve_kill},
    {"SetTimeout", serve_set_timeout},
    {"SetRetention", serve_set_retention},
    {"Connect", serve_connect},
    {"Pause", serve_pause},
    {"Metrics", serve_metrics},
    {"Logs", serve_logs},
};

bool sandboxes_start(struct rpc_server *server, struct error *err)
{
    rpc_server_add(server, &cube__sandboxes__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return records_start(lifecycle_expire, err);
}
