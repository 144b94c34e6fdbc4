#include "scheduler/sandbox/reconcile.h"

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/checkpoint/index.h"
#include "scheduler/meter/meter.h"
#include "scheduler/move/move.h"
#include "scheduler/node/history.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/lifecycle.h"
#include "scheduler/sandbox/lost.h"

#define auto_index auto_cleanup(index_clear)

enum {
    EVICT_TIMEOUT_MS = 2000
};

static void index_clear(struct table *index)
{
    table_clear(index, NULL);
}

static struct table index_sandboxes(const Cube__NodeReport *report)
{
    struct table index = {0};
    for (size_t i = 0; i < report->n_sandboxes; i++)
        table_put(&index, report->sandboxes[i]->sandbox_id, report->sandboxes[i]);
    return index;
}

static bool states_agree(const struct record *record, const Cube__NodeSandbox *actual)
{
    /* A move holds the lock to its end, so one that can be repaired failed to store that end. */
    if (record->sandbox->moving)
        return false;
    /* Frozen processes do not outlive their host. */
    if (actual && record->sandbox->saved == CUBE__SAVED_STATE__SAVED_STATE_FROZEN &&
        !actual->memory_kept)
        return false;
    return actual && record_is_paused(record) ==
                         (actual->state == CUBE__NODE_SANDBOX_STATE__NODE_STATE_PAUSED);
}

static bool agrees(const struct record *record, const Cube__NodeSandbox *actual)
{
    return !record->sandbox->lost && !record->sandbox->resuming && states_agree(record, actual);
}

static struct record *record_on_node(const char *id, const char *node)
{
    struct record *record = table_get(record_table(), id);
    return record && text_equal(record->sandbox->node, node) ? record : NULL;
}

/* The usual case, settled at the cost of this node's sandboxes and not the cluster's. */
static bool all_agree(const Cube__NodeReport *report)
{
    const char *node = report->info->node_id;
    int64_t agreeing = 0;
    for (size_t i = 0; i < report->n_sandboxes; i++) {
        const struct record *record = record_on_node(report->sandboxes[i]->sandbox_id, node);
        agreeing += record && agrees(record, report->sandboxes[i]);
    }
    struct usage usage = usage_of_node(node);
    return agreeing == usage.sandboxes + usage.paused;
}

/* A node tells of a death once, and the record may be busy then. */
static void note_deaths(const char *node, const Cube__NodeReport *report)
{
    for (size_t i = 0; i < report->n_deaths; i++) {
        struct record *record = record_on_node(report->deaths[i]->sandbox_id, node);
        const char *reason = report->deaths[i]->reason;
        if (record && !record->reported_death)
            record->reported_death = text_to_utf8(reason, strnlen(reason, ERROR_MESSAGE_MAX));
    }
}

struct repair {
    struct record *record;
    const Cube__NodeSandbox *actual;
};

static bool adopt(struct record *record, const Cube__NodeSandbox *actual, struct error *err)
{
    return (!record->sandbox->lost || lost_clear(record, err)) &&
           (states_agree(record, actual) || lifecycle_adopt(record, actual, err)) &&
           move_settle(record, err);
}

static bool give_up(struct record *record, struct error *err)
{
    if (move_is_stored(record))
        return move_release(record, err);
    const char *id = record->sandbox->spec->id;
    record_note_lost(record, record->reported_death ?: "its node no longer has it");
    log_warn("sandbox %s has ended: %s", id, record->lost_cause);
    return record_remove(record, err);
}

static void repair_record(void *argument)
{
    const struct repair *repair = argument;
    struct record *record = repair->record;
    struct error err;
    if (!(repair->actual ? adopt(record, repair->actual, &err) : give_up(record, &err)))
        log_error("reconcile sandbox %s: %s", record->sandbox->spec->id, err.message);
}

/* A heartbeat may have been overtaken by a call. So the records that differ from it are locked,
 * which stops further calls, and the node is asked again. Those that are busy wait for the next. */
static void follow_node(const Cube__NodeReport *heartbeat)
{
    const char *node = heartbeat->info->node_id;
    auto_index struct table reported = index_sandboxes(heartbeat);
    auto_free struct repair *repairs = NULL;
    size_t count = 0;
    struct record *record;
    table_foreach (record, record_table_of(node)) {
        const char *id = record->sandbox->spec->id;
        if (!agrees(record, table_get(&reported, id)) && record_try_lock(record))
            array_append(repairs, count, ((struct repair){record, NULL}));
    }
    if (count == 0)
        return;

    const Cube__Empty empty = CUBE__EMPTY__INIT;
    auto_message Cube__NodeReport *report = NULL;
    struct error err;
    if (node_call(node, &cube__node__descriptor, "Report", &empty, &report,
                  &(struct rpc_options){.read_only = true}, &err)) {
        note_deaths(node, report);
        auto_index struct table actual = index_sandboxes(report);
        struct task_group group = {0};
        for (size_t i = 0; i < count; i++) {
            repairs[i].actual = table_get(&actual, repairs[i].record->sandbox->spec->id);
            if (!agrees(repairs[i].record, repairs[i].actual))
                task_group_start(&group, repair_record, &repairs[i]);
        }
        task_group_wait(&group);
    } else {
        log_warn("reconcile node %s: %s", node, err.message);
    }
    for (size_t i = 0; i < count; i++)
        record_unlock(repairs[i].record);
}

struct copy {
    struct record *record;
    const char *node;
};

static void evict(void *argument)
{
    auto_free struct copy *copy = argument;
    auto_record struct record *record = copy->record;
    Cube__NodeSandboxRef ref = CUBE__NODE_SANDBOX_REF__INIT;
    ref.sandbox_id = record->sandbox->spec->id;
    if (node_call(copy->node, &cube__node__descriptor, "Kill", &ref, NULL,
                  &(struct rpc_options){.timeout_ms = EVICT_TIMEOUT_MS}, NULL))
        log_info("removed the copy of sandbox %s that node %s had", ref.sandbox_id, copy->node);
}

/* A sandbox belongs to the node that its record names. The lock keeps it from moving to this one
 * between the decision and the kill. */
static void evict_copies(const Cube__NodeReport *report)
{
    struct task_group group = {0};
    for (size_t i = 0; i < report->n_sandboxes; i++) {
        struct copy copy = {table_get(record_table(), report->sandboxes[i]->sandbox_id),
                            report->info->node_id};
        if (copy.record && !text_equal(copy.record->sandbox->node, copy.node) &&
            record_try_lock(copy.record))
            task_group_start(&group, evict, xmemdup(&copy, sizeof(copy)));
    }
    task_group_wait(&group);
}

/* Ids are known here before a node hears of them and are never used again, so however old the
 * report is, an unknown one is unwanted: unless the database has forgotten it. */
static bool reply_orders(struct rpc_call *call, const Cube__NodeReport *report)
{
    Cube__HistoryMark mark = history_mark();
    auto_free char **sandboxes = xcalloc(report->n_sandboxes + 1, sizeof(char *));
    auto_free char **checkpoints = xcalloc(report->n_checkpoint_ids + 1, sizeof(char *));
    Cube__NodeOrders orders = CUBE__NODE_ORDERS__INIT;
    orders.mark = &mark;
    orders.kill_sandbox_ids = sandboxes;
    orders.delete_checkpoint_ids = checkpoints;
    for (size_t i = 0; i < report->n_sandboxes; i++) {
        if (!table_get(record_table(), report->sandboxes[i]->sandbox_id))
            sandboxes[orders.n_kill_sandbox_ids++] = report->sandboxes[i]->sandbox_id;
    }
    for (size_t i = 0; i < report->n_checkpoint_ids; i++) {
        if (!checkpoint_is_wanted(report->checkpoint_ids[i]))
            checkpoints[orders.n_delete_checkpoint_ids++] = report->checkpoint_ids[i];
    }
    node_note_unlisted(report->info->node_id,
                       orders.n_kill_sandbox_ids + orders.n_delete_checkpoint_ids);
    if (node_is_held(report->info->node_id))
        orders.n_kill_sandbox_ids = orders.n_delete_checkpoint_ids = 0;
    return rpc_reply(call, &orders);
}

static bool serve_heartbeat(struct rpc_call *call, const void *message, void *context,
                            struct error *err)
{
    (void)context;
    const Cube__NodeReport *report = message;
    if (!node_heard(rpc_caller(call), report, err))
        return false;
    node_take_stock(report);
    meter_heard(report);
    note_deaths(report->info->node_id, report);
    if (!all_agree(report))
        follow_node(report);
    if (!node_is_held(report->info->node_id))
        evict_copies(report);
    return reply_orders(call, report);
}

static const struct rpc_method methods[] = {
    {"Heartbeat", serve_heartbeat},
};

bool reconcile_start(struct rpc_server *server, struct error *err)
{
    (void)err;
    lost_start();
    rpc_server_add(server, &cube__node_registry__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return true;
}
