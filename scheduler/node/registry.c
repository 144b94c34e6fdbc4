#include "scheduler/node/registry.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/loop/task.h"
#include "scheduler/sandbox/queue.h"
#include "scheduler/store/store.h"

enum {
    NODES_MAX = 4096,
    NODE_ID_MAX = 64,
    SILENCE_MS = 30000,
};

/* Never freed. */
struct node {
    char id[NODE_ID_MAX + 1];
    Cube__NodeInfo *info;
    struct stock stock;
    struct rpc_client *client;
    int64_t heard_at;
    /* It has sent a heartbeat since the scheduler started. */
    bool registered;
};

/* A node is stored so that it can be called at once after a restart, before its next heartbeat. */
static const char *const schema[] = {
    "CREATE TABLE nodes (id TEXT PRIMARY KEY, info BLOB NOT NULL)",
};

struct listener {
    void (*function)(const char *node);
    const char *node;
};

static struct table nodes;
static struct listener *listeners;
static size_t listener_count;

static bool is_silent(const struct node *node)
{
    return clock_monotonic_ms() - node->heard_at > SILENCE_MS * time_scale();
}

static struct node *remember(const Cube__NodeInfo *info, struct error *err)
{
    struct node *node = table_get(&nodes, info->node_id);
    struct rpc_client *client = NULL;
    if (!node || !text_equal(node->info->rpc_url, info->rpc_url)) {
        auto_free char *peer = xasprintf("node %s", info->node_id);
        client = rpc_client_new(info->rpc_url, peer, err);
        if (!client)
            return NULL;
    }
    if (!node) {
        node = xnew(struct node);
        text_copy(node->id, sizeof node->id, info->node_id);
        table_put(&nodes, node->id, node);
    }
    struct rpc_client *old = client ? node->client : NULL;
    if (client)
        node->client = client;
    message_free(node->info);
    node->info = message_copy(info);
    node->heard_at = clock_monotonic_ms();
    rpc_client_free(old);
    return node;
}

static void tell_listener(void *argument)
{
    auto_free struct listener *listener = argument;
    listener->function(listener->node);
}

void node_on_register(void (*function)(const char *node))
{
    array_append(listeners, listener_count, (struct listener){.function = function});
}

bool node_heard(const Cube__NodeInfo *info, struct error *err)
{
    if (!info || !text_is_name(info->node_id, NODE_ID_MAX))
        return error_set(err, ERROR_INVALID, "a node's id is up to %d letters, digits, - and _",
                         NODE_ID_MAX);
    struct node *node = table_get(&nodes, info->node_id);
    if (node && node->registered && !is_silent(node) &&
        text_equal(node->info->incarnation, info->incarnation)) {
        node->heard_at = clock_monotonic_ms();
        return true;
    }
    if (!node && nodes.count >= NODES_MAX)
        return error_set(err, ERROR_QUOTA, "the cluster already has %d nodes", NODES_MAX);

    node = remember(info, err);
    if (!node)
        return false;
    node->registered = true;
    log_info("node %s registered, with the %s backend", node->id, info->backend);
    for (size_t i = 0; i < listener_count; i++) {
        struct listener listener = {listeners[i].function, node->id};
        task_start(tell_listener, xmemdup(&listener, sizeof listener));
    }
    return store_write(SQL("REPLACE INTO nodes VALUES (?, ?)", info->node_id, sql_message(info)),
                       NULL, err);
}

void node_take_stock(const Cube__NodeReport *report)
{
    struct node *node = table_get(&nodes, report->info->node_id);
    if (node)
        stock_update(&node->stock, report);
    queue_poke();
}

const Cube__NodeInfo *node_info(const char *id)
{
    const struct node *node = table_get(&nodes, id);
    return node ? node->info : NULL;
}

bool node_call(const char *id, const ProtobufCServiceDescriptor *service, const char *method,
               const void *request, void *reply, const struct rpc_options *options,
               struct error *err)
{
    const struct node *node = table_get(&nodes, id);
    if (!node)
        return error_set(err, ERROR_UNAVAILABLE, "node %s has not registered", id);
    if (is_silent(node) && !rpc_client_connected(node->client))
        return error_set(err, ERROR_UNAVAILABLE, "node %s has been silent for %jd seconds", id,
                         (intmax_t)(clock_monotonic_ms() - node->heard_at) / 1000);
    return rpc_call(node->client, service, method, request, reply, options, err);
}

const char *node_place(const struct placement_request *request, struct error *err)
{
    auto_free struct placement_node *candidates = xcalloc(nodes.count + 1, sizeof *candidates);
    size_t count = 0;
    const struct node *node;
    table_foreach (node, &nodes) {
        candidates[count++] = (struct placement_node){
            .info = node->info,
            .stock = &node->stock,
            .ready = !is_silent(node),
            .used = usage_of_node(node->id),
        };
    }
    const struct placement_node *chosen = placement_choose(candidates, count, request, err);
    node = chosen ? table_get(&nodes, chosen->info->node_id) : NULL;
    return node ? node->id : NULL;
}

const char *node_choose(struct error *err)
{
    const struct node *node, *best = NULL;
    table_foreach (node, &nodes) {
        if (!is_silent(node) && (!best || node->heard_at > best->heard_at))
            best = node;
    }
    if (!best)
        error_format(err, ERROR_UNAVAILABLE, "no node is ready");
    return best ? best->id : NULL;
}

static bool serve_list(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)request;
    (void)context;
    (void)err;
    auto_free struct {
        Cube__NodeStatus status;
        Cube__Usage usage;
    } *rows = xcalloc(nodes.count + 1, sizeof *rows);
    auto_free Cube__NodeStatus **items = xcalloc(nodes.count + 1, sizeof(void *));
    Cube__NodeStatusList list = CUBE__NODE_STATUS_LIST__INIT;
    list.nodes = items;
    const struct node *node;
    table_foreach (node, &nodes) {
        size_t at = list.n_nodes++;
        Cube__NodeStatus *status = items[at] = &rows[at].status;
        cube__node_status__init(status);
        status->info = node->info;
        status->ready = node->registered && !is_silent(node) && rpc_client_connected(node->client);
        rows[at].usage = usage_message(usage_of_node(node->id));
        status->usage = &rows[at].usage;
    }
    return rpc_reply(call, &list);
}

static const struct rpc_method methods[] = {
    {"List", serve_list},
};

bool registry_start(struct rpc_server *server, struct error *err)
{
    if (!store_migrate("node", schema, ARRAY_SIZE(schema), err))
        return false;
    auto_rows struct store_rows rows = store_read(SQL("SELECT info FROM nodes"));
    while (store_next(&rows)) {
        auto_message Cube__NodeInfo *info = store_message(&rows, 0, &cube__node_info__descriptor);
        if (info && !remember(info, err))
            return false;
    }
    rpc_server_add(server, &cube__nodes__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return store_done(&rows, err);
}
