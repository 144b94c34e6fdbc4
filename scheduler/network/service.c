#include "scheduler/network/service.h"

#include "common/base/alloc.h"
#include "scheduler/journal/events.h"
#include "scheduler/network/prepare.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/lifecycle.h"

static const struct rpc_options reading = {.read_only = true};

static bool send_policy(const struct record *record, const Cube__NetworkPolicy *policy,
                        struct error *err)
{
    Cube__NetworkUpdate update = CUBE__NETWORK_UPDATE__INIT;
    update.team = record->sandbox->spec->team;
    update.sandbox_id = record->sandbox->spec->id;
    update.policy = (Cube__NetworkPolicy *)policy;
    return node_call(record->sandbox->node, &cube__network__descriptor, "Update", &update, NULL,
                     NULL, err);
}

static bool serve_update(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)call;
    (void)context;
    const Cube__NetworkUpdate *request = message;
    auto_record struct record *record = record_lock(request->team, request->sandbox_id, err);
    if (!record || !lifecycle_require_running(record, "change its network", err))
        return false;
    auto_message Cube__NetworkPolicy *prepared =
        network_prepare(request->team, request->policy, NULL, 0, err);
    if (!prepared)
        return false;
    /* Placeholders go with the environment, which an update does not change. */
    const Cube__NetworkPolicy *old = record->sandbox->spec->network;
    Cube__NetworkPolicy policy = *prepared;
    policy.placeholders = old ? old->placeholders : NULL;
    policy.n_placeholders = old ? old->n_placeholders : 0;

    Cube__SandboxSpec spec = *record->sandbox->spec;
    spec.network = &policy;
    Cube__Sandbox next = *record->sandbox;
    next.spec = &spec;
    if (!send_policy(record, &policy, err))
        return false;
    if (record_save(record, &next, err))
        return true;
    send_policy(record, old, &(struct error){0});
    return false;
}

static bool serve_log(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__NetworkLogRequest *request = message;
    /* A log outlives its sandbox. The node files it by team, so it is never another team's. */
    struct error missing;
    const struct record *record = record_find(request->team, request->sandbox_id, &missing);
    bool exists = record != NULL;
    auto_message Cube__Event *last =
        exists ? NULL : event_find_last(request->team, request->sandbox_id);
    const char *chosen = exists ? record->sandbox->node : last ? last->node : "";
    if (!node_info(chosen))
        chosen = node_choose(err);
    if (!chosen)
        return false;
    auto_free char *node = xstrdup(chosen);
    auto_message Cube__NetworkLog *log = NULL;
    if (!node_call(node, &cube__network__descriptor, "Log", request, &log, &reading, err))
        return false;
    if (exists || log->n_records > 0)
        return rpc_reply(call, log);
    *err = missing;
    return false;
}

static bool serve_explain(struct rpc_call *call, const void *message, void *context,
                          struct error *err)
{
    (void)context;
    const Cube__NetworkExplainRequest *request = message;
    struct record *record = record_find(request->team, request->sandbox_id, err);
    if (!record || !lifecycle_require_running(record, "ask about its network", err))
        return false;
    auto_free char *node = xstrdup(record->sandbox->node);
    auto_message Cube__NetworkExplanation *reply = NULL;
    return node_call(node, &cube__network__descriptor, "Explain", request, &reply, &reading, err) &&
           rpc_reply(call, reply);
}

bool network_start(struct rpc_server *server, struct error *err)
{
    static const struct rpc_method methods[] = {
        {"Update", serve_update}, {"Log", serve_log}, {"Explain", serve_explain}};
    (void)err;
    rpc_server_add(server, &cube__network__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return true;
}
