#include "scheduler/sandbox/reconcile.h"

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/checkpoint/index.h"
#include "scheduler/meter/meter.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/lifecycle.h"

#define auto_index auto_cleanup(index_clear)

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

static bool agrees(const struct record *record, const Cube__NodeSandbox *actual)
{
    /* Frozen processes do not outlive their host. */
    if (actual && record->sandbox->saved == CUBE__SAVED_STATE__SAVED_STATE_FROZEN &&
        !actual->memory_kept)
        return false;
    return actual && record_is_paused(record) ==
                         (actual->state == CUBE__NODE_SANDBOX_STATE__NODE_STATE_PAUSED);
}

static const struct record *record_on_node(const char *id, const char *node)
{
    const struct record *record = table_get(record_table(), id);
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

static const char *cause_of_death(const Cube__NodeReport *report, const char *id)
{
    for (size_t i = 0; i < report->n_deaths; i++) {
        if (text_equal(report->deaths[i]->sandbox_id, id))
            return report->deaths[i]->reason;
    }
    return "its node no longer has it";
}

struct repair {
    struct record *record;
    const Cube__NodeSandbox *actual;
    const Cube__NodeReport *heartbeat;
};

static void repair_record(void *argument)
{
    const struct repair *repair = argument;
    struct record *record = repair->record;
    const char *id = record->sandbox->spec->id;
    if (!repair->actual) {
        record_note_lost(record, cause_of_death(repair->heartbeat, id));
        log_warn("sandbox %s has ended: %s", id, record->lost_cause);
    }
    struct error err;
    if (!(repair->actual ? lifecycle_adopt(record, repair->actual, &err)
                         : record_remove(record, &err)))
        log_error("reconcile sandbox %s: %s", id, err.message);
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
    table_foreach (record, record_table()) {
        const char *id = record->sandbox->spec->id;
        if (text_equal(record->sandbox->node, node) && !agrees(record, table_get(&reported, id)) &&
            record_try_lock(record))
            array_append(repairs, count, ((struct repair){record, NULL, heartbeat}));
    }
    if (count == 0)
        return;

    const Cube__Empty empty = CUBE__EMPTY__INIT;
    auto_message Cube__NodeReport *report = NULL;
    struct error err;
    if (node_call(node, &cube__node__descriptor, "Report", &empty, &report,
                  &(struct rpc_options){.read_only = true}, &err)) {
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

static bool serve_heartbeat(struct rpc_call *call, const void *message, void *context,
                            struct error *err)
{
    (void)context;
    const Cube__NodeReport *report = message;
    if (!node_heard(report->info, err))
        return false;
    node_take_stock(report);
    meter_heard(report);
    if (!all_agree(report))
        follow_node(report);

    /* Ids are known here before a node hears of them and are never used again, so however old the
     * report is, an unknown one is unwanted. */
    auto_free char **sandboxes = xcalloc(report->n_sandboxes + 1, sizeof(char *));
    auto_free char **checkpoints = xcalloc(report->n_checkpoint_ids + 1, sizeof(char *));
    Cube__NodeOrders orders = CUBE__NODE_ORDERS__INIT;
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
    return rpc_reply(call, &orders);
}

static const struct rpc_method methods[] = {
    {"Heartbeat", serve_heartbeat},
};

bool reconcile_start(struct rpc_server *server, struct error *err)
{
    (void)err;
    rpc_server_add(server, &cube__node_registry__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return true;
}
