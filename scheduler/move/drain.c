#include "scheduler/move/drain.h"

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "proto/template.pb-c.h"
#include "scheduler/move/cordon.h"
#include "scheduler/move/volumes.h"
#include "scheduler/node/registry.h"
#include "scheduler/shared/source.h"

enum {
    SANDBOXES_AT_ONCE = 4,
    STARTING_CHECK_MS = 20,
    WAIT_MAX_MS = 20000,
};

struct drain {
    struct report report;
    /* The ids of what has been taken up. */
    struct table taken;
    bool running, cancelled;
    struct task_signal ended;
};

/* The latest of each node. */
static struct table drains;

static const char *node_of(const struct drain *drain)
{
    return drain->report.message->node;
}

static bool is_new(const struct drain *drain, const char *id)
{
    return !table_get(&drain->taken, id) && !table_get(&drain->report.by_id, id);
}

static char *take_up(struct drain *drain, const char *id)
{
    table_put(&drain->taken, id, drain);
    return xstrdup(id);
}

/* The first id in the query's result that has not been taken up, on the heap; or NULL. */
static char *next_row(struct drain *drain, const struct store_statement *query)
{
    auto_rows struct store_rows rows = store_read(query);
    while (!drain->cancelled && store_next(&rows))
        if (is_new(drain, store_text(&rows, 0)))
            return take_up(drain, store_text(&rows, 0));
    drain->report.incomplete |= !store_done(&rows, NULL);
    return NULL;
}

static void drain_volumes(struct drain *drain)
{
    for (;;) {
        auto_free char *id = next_row(
            drain, SQL("SELECT id FROM volumes WHERE name NOT NULL AND node = ?", node_of(drain)));
        if (!id)
            return;
        move_volume(&drain->report, id);
    }
}

static const char *choose_node(const struct record *record, struct error *err)
{
    const Cube__SandboxSpec *spec = record->sandbox->spec;
    for (size_t i = 0; i < spec->n_mounts; i++) {
        if (*spec->mounts[i]->volume_id) {
            error_format(err, ERROR_CONFLICT, "its volume %s stays", spec->mounts[i]->name);
            return NULL;
        }
    }
    const char *node = record->sandbox->node;
    struct placement_request request = move_request(record);
    request.avoid = &node;
    request.avoid_count = 1;
    return node_place(&request, err);
}

static void drain_sandbox(struct drain *drain, struct record *record)
{
    struct error err;
    bool paused = record_is_paused(record);
    bool movable = report_check_node(&drain->report, !paused, &err);
    if (movable && paused && report_evict(&drain->report, record, &err))
        return;
    const char *to = movable && !paused ? choose_node(record, &err) : NULL;
    if (!to) {
        report_stayed(&drain->report, record, err.message);
        return;
    }
    struct move_room room = move_room_take(to, usage_of_spec(record->sandbox->spec));
    bool suspended = move_suspend(record, &err);
    move_room_release(&room);
    /* Only now is it known whether it has memory, and so needs its CPU's features. */
    to = suspended ? choose_node(record, &err) : NULL;
    report_finish(&drain->report, record, to ?: node_of(drain), to ? NULL : err.message);
}

/* Waits for a create that is under way to end. */
static char *next_sandbox(struct drain *drain)
{
    while (!drain->cancelled) {
        bool starting = false;
        const struct record *record;
        table_foreach (record, record_table()) {
            const char *id = record->sandbox->spec->id;
            if (!text_equal(record->sandbox->node, node_of(drain)) || !is_new(drain, id))
                continue;
            if (!record_is_starting(record))
                return take_up(drain, id);
            starting = true;
        }
        if (!starting)
            break;
        task_sleep(STARTING_CHECK_MS);
    }
    return NULL;
}

static void drain_sandboxes(void *argument)
{
    struct drain *drain = argument;
    for (;;) {
        auto_free char *id = next_sandbox(drain);
        if (!id)
            return;
        auto_record struct record *record = record_lock(NULL, id, NULL);
        if (record && text_equal(record->sandbox->node, node_of(drain)))
            drain_sandbox(drain, record);
    }
}

static void drain_sources(struct drain *drain)
{
    struct error err;
    auto_message Cube__BundleCopies *unsent = source_list_unsent(&err);
    drain->report.incomplete |= !unsent;
    for (size_t i = 0; unsent && i < unsent->n_copies && !drain->cancelled; i++) {
        const Cube__BundleRef *ref = unsent->copies[i]->bundle;
        auto_free char *home = source_home(ref);
        if (!home || !text_equal(home, node_of(drain)) || !is_new(drain, ref->id))
            continue;
        bool sent =
            report_check_node(&drain->report, false, &err) && transfer_secure(ref, home, &err);
        report_add(&drain->report, bundle_kind_name(ref->kind), ref->id, sent ? "stored" : "stayed",
                   sent ? "" : home, sent ? NULL : err.message);
    }
    for (;;) {
        auto_free char *id =
            next_row(drain, SQL("SELECT id FROM template_builds WHERE state = ? AND node = ?",
                                CUBE__BUILD_STATE__BUILD_RUNNING, node_of(drain)));
        if (!id)
            return;
        report_add(&drain->report, "template", id, "stayed", node_of(drain), "it is being built");
    }
}

/* Forks, and resumes that can go nowhere else, may add to the node meanwhile. */
static void run(void *argument)
{
    struct drain *drain = argument;
    for (size_t before = SIZE_MAX; before != drain->taken.count;) {
        before = drain->taken.count;
        drain_volumes(drain);
        struct task_group group = {0};
        for (size_t i = 0; i < SANDBOXES_AT_ONCE; i++)
            task_group_start(&group, drain_sandboxes, drain);
        task_group_wait(&group);
        drain_sources(drain);
    }
    const char *state = drain->cancelled           ? "cancelled"
                        : drain->report.incomplete ? "incomplete"
                                                   : "drained";
    log_info("drain of node %s: %s", node_of(drain), state);
    message_set_text(&drain->report.message->state, state);
    table_clear(&drain->taken, NULL);
    table_clear(&drain->report.by_id, NULL);
    drain->running = false;
    task_signal_notify(&drain->ended);
}

static bool set_cordon(const Cube__DrainQuery *query, bool cordoned, struct error *err)
{
    if (!node_info(query->node))
        return error_set(err, ERROR_NOT_FOUND, "node %.64s was not found", query->node);
    return cordon_set(query->node, cordoned, err);
}

static bool serve_cordon(struct rpc_call *call, const void *query, void *context, struct error *err)
{
    (void)call, (void)context;
    return set_cordon(query, true, err);
}

static bool serve_uncordon(struct rpc_call *call, const void *query, void *context,
                           struct error *err)
{
    (void)call, (void)context;
    struct drain *drain = table_get(&drains, ((const Cube__DrainQuery *)query)->node);
    if (drain)
        drain->cancelled = true;
    return set_cordon(query, false, err);
}

static bool serve_watch(struct rpc_call *call, const void *message, void *context,
                        struct error *err)
{
    (void)context;
    const Cube__DrainQuery *query = message;
    struct drain *drain = table_get(&drains, query->node);
    if (!drain)
        return error_set(err, ERROR_NOT_FOUND,
                         "node %.64s has not been drained since the scheduler started",
                         query->node);
    if (drain->running && query->wait_ms > 0)
        task_signal_wait(&drain->ended, MIN(query->wait_ms, WAIT_MAX_MS));
    return rpc_reply(call, drain->report.message);
}

static bool serve_start(struct rpc_call *call, const void *message, void *context,
                        struct error *err)
{
    const Cube__DrainQuery *query = message;
    if (!set_cordon(query, true, err))
        return false;
    struct drain *drain = table_get(&drains, query->node);
    if (!drain)
        table_put(&drains, query->node, drain = xnew(struct drain));
    if (drain->running && drain->cancelled)
        return error_set(err, ERROR_CONFLICT, "the last drain of node %s is still ending",
                         query->node);
    if (!drain->running) {
        Cube__DrainReport fresh = CUBE__DRAIN_REPORT__INIT;
        fresh.node = query->node;
        fresh.state = "running";
        message_free(drain->report.message);
        *drain = (struct drain){.report.message = message_copy(&fresh), .running = true};
        task_start(run, drain);
    }
    return serve_watch(call, query, context, err);
}

bool drains_start(struct rpc_server *server, struct error *err)
{
    static const struct rpc_method methods[] = {
        {"Cordon", serve_cordon},
        {"Uncordon", serve_uncordon},
        {"Start", serve_start},
        {"Watch", serve_watch},
    };
    rpc_server_add(server, &cube__drains__descriptor, methods, ARRAY_SIZE(methods), NULL);
    if (!cordon_open(err) || !move_volumes_open(err))
        return false;
    move_recover();
    return true;
}
