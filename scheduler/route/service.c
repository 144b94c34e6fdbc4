#include "scheduler/route/service.h"

#include "common/base/alloc.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/channel/signature.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/lifecycle.h"

enum {
    CHANGES_MAX = 4096
};

/* The caller frees it. */
static Cube__Route *route_of(const Cube__Sandbox *sandbox, const struct peer *proxy)
{
    const Cube__NodeInfo *node = node_info(sandbox->node);
    Cube__Route route = CUBE__ROUTE__INIT;
    route.sandbox_id = sandbox->spec->id;
    route.running =
        sandbox->state == CUBE__SANDBOX_STATE__SANDBOX_STATE_RUNNING && !sandbox->moving;
    auto_free char *address = route.tunnel_address =
        node_stream_address(sandbox->node, proxy, node ? node->tunnel_address : "");
    route.access_token = sandbox->spec->access_token;
    route.traffic_token = sandbox->spec->traffic_token;
    route.ingress = sandbox->spec->ingress;
    return message_copy(&route);
}

static bool reply_route(struct rpc_call *call, const Cube__Sandbox *sandbox)
{
    auto_message Cube__Route *route = route_of(sandbox, rpc_caller(call));
    return rpc_reply(call, route);
}

static bool find(struct rpc_call *call, const void *request, void *unused, struct error *err)
{
    (void)unused;
    const Cube__RouteQuery *query = request;
    const struct record *record = record_find(NULL, query->sandbox_id, err);
    auto_record struct record *moved = NULL;
    if (record && record->sandbox->moving)
        record = moved = record_lock(NULL, query->sandbox_id, err);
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

static int by_revision(const void *a, const void *b)
{
    uint64_t first = (*(const struct record *const *)a)->revision;
    uint64_t second = (*(const struct record *const *)b)->revision;
    return (first > second) - (first < second);
}

static bool list_changes(struct rpc_call *call, const void *request, void *unused,
                         struct error *err)
{
    (void)unused, (void)err;
    static char run[21];
    if (!*run)
        random_id(run, sizeof(run));
    const Cube__RouteCursor *cursor = request;
    uint64_t since = text_equal(cursor->run, run) ? cursor->revision : 0;
    auto_free const struct record **changed = xcalloc(record_table()->count + 1, sizeof(void *));
    size_t count = 0;
    const struct record *record;
    if (since < record_revision())
        table_foreach (record, record_table())
            if (record->revision > since)
                changed[count++] = record;
    qsort(changed, count, sizeof(void *), by_revision);

    Cube__RouteChanges head = CUBE__ROUTE_CHANGES__INIT;
    Cube__RouteCursor next = CUBE__ROUTE_CURSOR__INIT;
    head.more = count > CHANGES_MAX;
    head.total = record_table()->count;
    head.next = &next;
    next.run = run;
    next.revision = head.more ? changed[CHANGES_MAX - 1]->revision : record_revision();
    auto_message Cube__RouteChanges *changes = message_copy(&head);
    for (size_t i = 0; i < MIN(count, (size_t)CHANGES_MAX); i++)
        array_append(changes->routes, changes->n_routes,
                     route_of(changed[i]->sandbox, rpc_caller(call)));
    return rpc_reply(call, changes);
}

bool routes_start(struct rpc_server *server, struct error *err)
{
    (void)err;
    static const struct rpc_method methods[] = {
        {"Find", find},
        {"Wake", wake},
        {"FindSigner", find_signer},
        {"Changes", list_changes},
    };
    rpc_server_add(server, &cube__routes__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return true;
}
