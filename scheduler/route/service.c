#include "scheduler/route/service.h"

#include "common/channel/signature.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/lifecycle.h"

static bool reply_route(struct rpc_call *call, const Cube__Sandbox *sandbox)
{
    const Cube__NodeInfo *node = node_info(sandbox->node);
    Cube__Route route = CUBE__ROUTE__INIT;
    route.sandbox_id = sandbox->spec->id;
    route.running = sandbox->state == CUBE__SANDBOX_STATE__SANDBOX_STATE_RUNNING;
    if (node)
        route.tunnel_address = node->tunnel_address;
    route.access_token = sandbox->spec->access_token;
    route.traffic_token = sandbox->spec->traffic_token;
    route.ingress = sandbox->spec->ingress;
    return rpc_reply(call, &route);
}

static bool find(struct rpc_call *call, const void *request, void *unused, struct error *err)
{
    (void)unused;
    const Cube__RouteQuery *query = request;
    const struct record *record = record_find(NULL, query->sandbox_id, err);
    return record && reply_route(call, record->sandbox);
}

static bool wake(struct rpc_call *call, const void *request, void *unused, struct error *err)
{
    (void)unused;
    const Cube__RouteQuery *query = request;
    auto_message Cube__Sandbox *sandbox = lifecycle_wake(query->sandbox_id, err);
    return sandbox && reply_route(call, sandbox);
}

static bool find_signer(struct rpc_call *call, const void *request, void *unused, struct error *err)
{
    (void)unused;
    const struct record *record;
    table_foreach (record, record_table()) {
        if (signature_made_by(request, record->sandbox->spec->access_token))
            return reply_route(call, record->sandbox);
    }
    return error_set(err, ERROR_UNAUTHENTICATED, "invalid signature, or its sandbox has ended");
}

bool routes_start(struct rpc_server *server, struct error *err)
{
    (void)err;
    static const struct rpc_method methods[] = {
        {"Find", find},
        {"Wake", wake},
        {"FindSigner", find_signer},
    };
    rpc_server_add(server, &cube__routes__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return true;
}
