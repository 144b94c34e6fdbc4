#include "scheduler/node/registry.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/cluster/settings.h"
#include "common/loop/task.h"
#include "scheduler/member/roster.h"
#include "scheduler/move/cordon.h"
#include "scheduler/node/history.h"
#include "scheduler/sandbox/queue.h"
#include "scheduler/store/store.h"

enum {
    NODES_MAX = 4096,
    NODE_ID_MAX = 64,
    INFO_SIZE_MAX = 64 << 10,
    LISTENING_TICK_MS = 500,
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
    bool held;
    size_t unlisted;
};

/* A node is stored so that it can be called at once after a restart, before its next heartbeat. */
static const char *const schema[] = {
    "CREATE TABLE nodes (id TEXT PRIMARY KEY, info BLOB NOT NULL)",
    "ALTER TABLE nodes ADD COLUMN held INT NOT NULL DEFAULT 0",
};

struct listener {
    void (*function)(const char *node);
    const char *node;
};

static struct table nodes, forgotten;
static struct listener *listeners;
static size_t listener_count;

/* Silence is measured on a clock that stops while this process does. Otherwise a stall of the
 * scheduler would be taken for the loss of every node. */
static struct {
    int64_t ms, ticked_at;
} listened;

static int64_t listening_ms(void)
{
    int64_t longest = time_scale() * 2 * LISTENING_TICK_MS;
    return listened.ms + MIN(clock_monotonic_ms() - listened.ticked_at, longest);
}

static void keep_listening(void *unused)
{
    (void)unused;
    for (;;) {
        listened.ms = listening_ms();
        listened.ticked_at = clock_monotonic_ms();
        task_sleep(LISTENING_TICK_MS);
    }
}

static bool silent_for(const struct node *node, int64_t seconds)
{
    return listening_ms() - node->heard_at > seconds * 1000 * time_scale();
}

static bool is_silent(const struct node *node)
{
    return silent_for(node, cluster_settings()->silent_seconds);
}

static bool is_lost(const struct node *node)
{
    return is_silent(node) && silent_for(node, cluster_settings()->lost_seconds);
}

static bool is_local(const struct node *node)
{
    return !peer_is_url(node->info->rpc_url);
}

/* A call to a local nodelet that is being restarted waits for it. */
static bool is_ready(const struct node *node)
{
    return !is_silent(node) && (is_local(node) || rpc_client_connected(node->client));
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
        node = table_remove(&forgotten, info->node_id);
        node = node ? node : xnew(struct node);
        text_copy(node->id, sizeof node->id, info->node_id);
        table_put(&nodes, node->id, node);
    }
    struct rpc_client *old = client ? node->client : NULL;
    if (client)
        node->client = client;
    message_free(node->info);
    node->info = message_copy(info);
    node->heard_at = listening_ms();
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

static void tell_listeners(const struct node *node)
{
    for (size_t i = 0; i < listener_count; i++) {
        struct listener listener = {listeners[i].function, node->id};
        task_start(tell_listener, xmemdup(&listener, sizeof listener));
    }
}

static bool save(const struct node *node, struct error *err)
{
    auto_message Cube__NodeInfo *info = message_copy(node->info);
    return store_write(
        SQL("REPLACE INTO nodes VALUES (?, ?, ?)", node->id, sql_message(info), node->held), NULL,
        err);
}

static bool check_speaker(const struct peer *caller, const Cube__NodeInfo *info, struct error *err)
{
    if (!info || !text_is_name(info->node_id, NODE_ID_MAX))
        return error_set(err, ERROR_INVALID, "a node's id is up to %d letters, digits, - and _",
                         NODE_ID_MAX);
    if (protobuf_c_message_get_packed_size(&info->base) > INFO_SIZE_MAX)
        return error_set(err, ERROR_TOO_LARGE, "a node describes itself in up to %d bytes",
                         INFO_SIZE_MAX);
    if (caller->role != PEER_LOCAL)
        return peer_speaks_for(caller, info->node_id, err) && roster_judge(caller, err);
    return !roster_find(info->node_id) ||
           error_set(err, ERROR_EXISTS, "another machine has joined as %s", info->node_id);
}

/* Another machine's node cannot send the scheduler, or a proxy, to a socket of its choice. */
static struct node *enrol(const struct peer *caller, const Cube__NodeInfo *said, struct error *err)
{
    bool remote = caller->role != PEER_LOCAL;
    if ((remote || *said->address) && !peer_address_check(said->address, err))
        return NULL;
    Cube__NodeInfo info = *said;
    auto_free char *url = peer_url(PEER_NODE, info.node_id, info.address);
    if (remote) {
        info.rpc_url = url;
        info.tunnel_address = "";
    }
    return remember(&info, err);
}

bool node_heard(const struct peer *caller, const Cube__NodeReport *report, struct error *err)
{
    const Cube__NodeInfo *info = report->info;
    if (!check_speaker(caller, info, err))
        return false;
    struct node *node = table_get(&nodes, info->node_id);
    if (node && node->registered && !is_silent(node) &&
        text_equal(node->info->incarnation, info->incarnation)) {
        node->heard_at = listening_ms();
        return true;
    }
    if (!node && nodes.count >= NODES_MAX)
        return error_set(err, ERROR_QUOTA, "the cluster already has %d nodes", NODES_MAX);

    node = enrol(caller, info, err);
    if (!node)
        return false;
    node->registered = false;
    node->held |= !history_knows(report->mark);
    /* A hold must be stored before the node is given a mark that this database knows. */
    if (!save(node, err) && node->held)
        return false;
    if (!table_get(&nodes, node->id))
        return error_set(err, ERROR_FORBIDDEN, "node %s has been removed", node->id);
    node->registered = true;
    log_info("node %s registered, with the %s backend", node->id, info->backend);
    if (node->held)
        log_warn("node %s knew a later or another database. What this one does not list is kept "
                 "until `cubectl node prune %s`",
                 node->id, node->id);
    tell_listeners(node);
    return true;
}

bool node_is_ready(const char *id)
{
    const struct node *node = table_get(&nodes, id);
    return node && is_ready(node);
}

bool node_is_heard(const char *id)
{
    const struct node *node = table_get(&nodes, id);
    return node && !is_silent(node);
}

size_t registry_count(void)
{
    return nodes.count;
}

bool node_is_lost(const char *id)
{
    const struct node *node = table_get(&nodes, id);
    return node && is_lost(node);
}

bool node_is_local(const char *id)
{
    const struct node *node = table_get(&nodes, id);
    return node && is_local(node);
}

bool node_is_awaited(const char *id)
{
    const struct node *node = table_get(&nodes, id);
    return node && !node->registered && !is_silent(node);
}

bool registry_lost_any(void)
{
    const struct node *node;
    table_foreach (node, &nodes)
        if (is_lost(node))
            return true;
    return false;
}

bool node_is_held(const char *id)
{
    const struct node *node = table_get(&nodes, id);
    return !node || !node->registered || node->held;
}

bool registry_holds_any(void)
{
    bool heard_any = false;
    const struct node *node;
    table_foreach (node, &nodes) {
        if (node->held || (!node->registered && !is_lost(node)))
            return true;
        heard_any |= node->registered;
    }
    return !heard_any;
}

bool node_release(const char *id, struct error *err)
{
    struct node *node = table_get(&nodes, id);
    if (!node)
        return error_set(err, ERROR_NOT_FOUND, "node %.64s was not found", id);
    if (!store_write(SQL("UPDATE nodes SET held = 0 WHERE id = ?", id), NULL, err))
        return false;
    node->held = false;
    tell_listeners(node);
    return true;
}

void node_note_unlisted(const char *id, size_t count)
{
    struct node *node = table_get(&nodes, id);
    if (node)
        node->unlisted = count;
}

bool node_forget(const char *id, struct error *err)
{
    if (!store_write(SQL("DELETE FROM nodes WHERE id = ?", id), NULL, err))
        return false;
    struct node *node = table_remove(&nodes, id);
    if (!node)
        return true;
    table_put(&forgotten, id, node);
    node->registered = node->held = false;
    rpc_client_free(take_pointer(&node->client));
    return true;
}

char *node_stream_address(const char *id, const struct peer *caller, const char *path)
{
    const struct node *node = table_get(&nodes, id);
    if (node && is_local(node) && caller->role == PEER_LOCAL)
        return xstrdup(path);
    return node && *node->info->address ? peer_url(PEER_NODE, id, node->info->address)
                                        : xstrdup("");
}

void node_take_stock(const Cube__NodeReport *report)
{
    struct node *node = table_get(&nodes, report->info->node_id);
    if (node)
        stock_update(&node->stock, report);
    queue_poke();
}

void node_note_refusal(const char *id, const char *team)
{
    struct node *node = table_get(&nodes, id);
    if (node)
        stock_note_refusal(&node->stock, team);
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
    if (is_lost(node) || (is_silent(node) && !rpc_client_connected(node->client)))
        return error_set(err, ERROR_UNAVAILABLE, "node %s has been silent for %jd seconds", id,
                         (intmax_t)(listening_ms() - node->heard_at) / 1000);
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
            .ready = is_ready(node),
            .cordoned = cordon_is_set(node->id),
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
        if (is_ready(node) && (!best || node->heard_at > best->heard_at))
            best = node;
    }
    if (!best)
        error_format(err, ERROR_UNAVAILABLE, "no node is ready");
    return best ? best->id : NULL;
}

static char *state_of(const struct node *node)
{
    if (is_silent(node))
        return is_lost(node) ? "lost" : "silent";
    return node->registered && rpc_client_connected(node->client) ? "ready" : "unreachable";
}

Cube__NodeStatusList *registry_describe(void)
{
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
        status->state = state_of(node);
        status->ready = text_equal(status->state, "ready");
        status->cordoned = cordon_is_set(node->id);
        status->held = node->held;
        status->unlisted = (uint32_t)node->unlisted;
        rows[at].usage = usage_message(usage_of_node(node->id));
        status->usage = &rows[at].usage;
    }
    return message_copy(&list);
}

bool registry_start(struct rpc_server *server, struct error *err)
{
    (void)server;
    task_start(keep_listening, NULL);
    if (!store_migrate("node", schema, ARRAY_SIZE(schema), err) || !history_start(err))
        return false;
    auto_rows struct store_rows rows = store_read(SQL("SELECT info, held FROM nodes"));
    while (store_next(&rows)) {
        auto_message Cube__NodeInfo *info = store_message(&rows, 0, &cube__node_info__descriptor);
        struct node *node = info ? remember(info, err) : NULL;
        if (info && !node)
            return false;
        if (node)
            node->held = store_int(&rows, 1);
    }
    return store_done(&rows, err);
}
