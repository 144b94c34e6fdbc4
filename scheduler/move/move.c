#include "scheduler/move/move.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/lifecycle.h"
#include "scheduler/sandbox/queue.h"
#include "scheduler/shared/transfer.h"
#include "scheduler/volume/place.h"

#define SAVED(name) CUBE__SAVED_STATE__SAVED_STATE_##name

enum {
    NODES_TRIED_MAX = 3,
    /* How long a move waits for a node or the store to come back. */
    PATIENCE_MS = 30000,
    RETRY_MS = 250,
};

struct move_room move_room_take(const char *node, struct usage size)
{
    usage_change("", node, &(struct usage){0}, &size);
    return (struct move_room){node, size};
}

void move_room_release(struct move_room *room)
{
    if (!room->node)
        return;
    usage_change("", take_pointer(&room->node), &room->size, &(struct usage){0});
    queue_poke();
}

/* Saving a paused sandbox's record gives up the room that it was about to use. */
static void reserve(struct record *record)
{
    if (record_is_paused(record))
        record_reserve(record);
}

static Cube__BundleRef ref_of(const struct record *record)
{
    return bundle_ref(BUNDLE_KIND(SANDBOX), record->sandbox->spec->id);
}

bool move_is_safe(const struct record *record)
{
    Cube__BundleRef ref = ref_of(record);
    return record->sandbox->in_store && index_state(&ref) == INDEX_SENT;
}

/* The store may hold an earlier pause, which only `in_store` tells from this one. */
bool move_store(struct record *record, struct error *err)
{
    Cube__BundleRef ref = ref_of(record);
    Cube__Sandbox next = *record->sandbox;
    if (next.in_store)
        return transfer_secure(&ref, next.node, err);
    next.in_store = true;
    return transfer_send(&ref, next.node, err) && record_save(record, &next, err);
}

static bool save_owner(struct record *record, const char *node, struct error *err)
{
    Cube__Sandbox next = *record->sandbox;
    next.node = (char *)node;
    next.resuming = false;
    next.saved = next.saved == SAVED(FROZEN) ? SAVED(FILES) : next.saved;
    return record_save(record, &next, err);
}

static bool call_node(const struct record *record, const char *node, const char *method,
                      Cube__NodeSandbox **reply, struct error *err)
{
    Cube__NodeSandboxRef ref = CUBE__NODE_SANDBOX_REF__INIT;
    ref.sandbox_id = record->sandbox->spec->id;
    return node_call(node, &cube__node__descriptor, method, &ref, reply,
                     &(struct rpc_options){.timeout_ms = reply ? NODE_SLOW_CALL_MS : 0}, err);
}

/* ERROR_CONFLICT if it runs there. The node answers only after any resume that it has begun. */
static bool check_stopped(const struct record *record, struct error *err)
{
    Cube__BundleRef ref = ref_of(record);
    return node_call(record->sandbox->node, &cube__node_bundles__descriptor, "Find", &ref, NULL,
                     &(struct rpc_options){.read_only = true}, err);
}

static bool save_resuming(struct record *record, bool resuming, struct error *err)
{
    Cube__Sandbox next = *record->sandbox;
    next.resuming = resuming;
    return record_save(record, &next, err);
}

bool move_settle(struct record *record, struct error *err)
{
    return !record->sandbox->resuming ||
           (check_stopped(record, err) && save_resuming(record, false, err));
}

/* If the old node does not remove its copy now, its next heartbeat sees to that. */
static bool hand_over(struct record *record, const char *node, struct error *err)
{
    auto_free char *old = xstrdup(record->sandbox->node);
    if (!move_settle(record, err) || !save_owner(record, node, err))
        return false;
    if (*node)
        reserve(record);
    if (!text_equal(old, node) && node_is_ready(old))
        call_node(record, old, "Kill", NULL, &(struct error){0});
    return true;
}

bool move_release(struct record *record, struct error *err)
{
    return save_owner(record, "", err);
}

bool move_evict(struct record *record, struct error *err)
{
    return hand_over(record, "", err);
}

uint64_t move_cpu_features(const Cube__Sandbox *sandbox)
{
    const Cube__NodeInfo *node = node_info(sandbox->node);
    return sandbox->guest_cpu_features ?: node ? node->cpu_features : 0;
}

void move_note_saved(Cube__Sandbox *next, const Cube__NodeSandbox *paused, bool sent)
{
    next->in_store = next->in_store || sent;
    next->saved =
        paused->memory_saved ? SAVED(MEMORY) : lifecycle_saved_state(next, paused->memory_kept);
    next->guest_cpu_features = next->saved == SAVED(MEMORY) ? move_cpu_features(next) : 0;
}

struct placement_request move_request(const struct record *record)
{
    const Cube__Sandbox *sandbox = record->sandbox;
    struct placement_request request = placement_request_of(sandbox->spec, false);
    if ((sandbox->saved ?: lifecycle_saved_state(sandbox, true)) == SAVED(MEMORY))
        request.cpu_features |= move_cpu_features(sandbox);
    return request;
}

/* The only node that will do, on the heap, or NULL. One that has frozen processes is waited for
 * while it is heard from, and one that may be running the sandbox for ever. */
static char *tie_of(const struct record *record)
{
    const Cube__Sandbox *sandbox = record->sandbox;
    char *node = volume_node_of_mounts(sandbox->spec);
    bool frozen = !sandbox->moving && sandbox->saved == SAVED(FROZEN);
    bool waits = sandbox->resuming || (frozen && node_is_heard(sandbox->node));
    if (!node && *sandbox->node && (waits || !transfer_is_needed(sandbox->node)))
        node = xstrdup(sandbox->node);
    return node;
}

static bool relocate(struct record *record, const char *node, struct error *err)
{
    if (!record->sandbox->in_store && !move_store(record, err))
        return false;
    reserve(record);
    Cube__BundleRef ref = ref_of(record);
    /* A node's own copy is fetched only when it is bad, and must not then be sent. */
    const char *home = text_equal(node, record->sandbox->node) ? "" : record->sandbox->node;
    return transfer_deliver(&ref, home, node, err) && hand_over(record, node, err);
}

static bool resume(struct record *record, struct move_outcome *outcome, struct error *err)
{
    auto_message Cube__NodeSandbox *resumed = NULL;
    if (!call_node(record, record->sandbox->node, "Resume", &resumed, err))
        return false;
    outcome->restored = resumed->memory_kept ? record->sandbox->saved : SAVED(FILES);
    return true;
}

/* Stored before the node is asked, since the reply may be lost, or this process may. A node that
 * has just died is found out first, or the sandbox would wait for it in vain. */
static bool note_resuming(struct record *record, bool has_answered, struct error *err)
{
    if (record->sandbox->resuming)
        return true;
    if ((!has_answered && !check_stopped(record, err) && err->code != ERROR_CONFLICT) ||
        !save_resuming(record, true, err))
        return false;
    reserve(record);
    return true;
}

enum attempt {
    ATTEMPT_STARTED,
    ATTEMPT_REFUSED,
    ATTEMPT_NO_STORE,
    /* It may be running there, so no other node may have it. */
    ATTEMPT_UNKNOWN,
};

static enum attempt start_on(struct record *record, const char *node, struct move_outcome *outcome,
                             struct error *err)
{
    reserve(record);
    for (bool fetch = !text_equal(node, record->sandbox->node);; fetch = true) {
        auto_room struct move_room room =
            move_room_take(node, fetch ? usage_of_spec(record->sandbox->spec) : (struct usage){0});
        if (fetch && !index_check_store(err))
            return ATTEMPT_NO_STORE;
        if (fetch && !relocate(record, node, err))
            return ATTEMPT_REFUSED;
        move_room_release(&room);
        bool can_move = record->sandbox->in_store || transfer_is_needed(node);
        if (can_move && !note_resuming(record, fetch, err))
            return ATTEMPT_REFUSED;
        if (resume(record, outcome, err))
            return ATTEMPT_STARTED;
        if (!can_move || !move_settle(record, &(struct error){0}))
            return ATTEMPT_UNKNOWN;
        reserve(record);
        /* The node's own copy is only a cache. */
        if (fetch || !record->sandbox->in_store ||
            (err->code != ERROR_NOT_FOUND && err->code != ERROR_CORRUPT))
            return ATTEMPT_REFUSED;
    }
}

static const char *place(struct record *record, const char *only, const char *const *avoid,
                         size_t avoid_count, struct error *err)
{
    struct placement_request request = move_request(record);
    /* Its own node must not count it twice. */
    if (only && text_equal(only, record->sandbox->node) && record->charged.sandboxes > 0)
        request.size = (struct usage){0};
    request.node = only;
    request.prefer = record->sandbox->node;
    request.avoid = avoid;
    request.avoid_count = avoid_count;
    return node_place(&request, err);
}

bool move_start(struct record *record, const char *first, struct move_outcome *outcome,
                struct error *err)
{
    *outcome = (struct move_outcome){0};
    auto_free char *origin = xstrdup(record->sandbox->node);
    auto_free char *tie = tie_of(record);
    const char *tried[NODES_TRIED_MAX];
    size_t count = 0;
    enum attempt attempt = ATTEMPT_REFUSED;
    while (attempt == ATTEMPT_REFUSED && count < NODES_TRIED_MAX) {
        /* With no other node to try, the last refusal is the cause to report. */
        const char *node =
            count == 0 && first ? first : place(record, tie, tried, count, count ? NULL : err);
        if (!node)
            break;
        tried[count++] = node;
        attempt = start_on(record, node, outcome, err);
    }
    if (attempt != ATTEMPT_STARTED && record->sandbox->resuming)
        return error_prefix(err,
                            "it may be running on node %s, and starts nowhere else until that "
                            "node is back or is removed",
                            record->sandbox->node);
    if (attempt == ATTEMPT_STARTED || attempt == ATTEMPT_UNKNOWN || tie || !*origin)
        return attempt == ATTEMPT_STARTED;
    outcome->setback = *err;
    /* One that never left has its room there still. */
    bool stayed = record->sandbox->moving && text_equal(origin, record->sandbox->node) &&
                  !(count > 0 && text_equal(tried[0], origin));
    return (stayed || place(record, origin, tried, count, NULL)) &&
           start_on(record, origin, outcome, err) == ATTEMPT_STARTED;
}

bool move_suspend(struct record *record, struct error *err)
{
    Cube__Sandbox next = *record->sandbox;
    next.moving = true;
    if (!record_save(record, &next, err))
        return false;
    next = *record->sandbox;
    Cube__BundleRef ref = ref_of(record);
    Cube__NodePauseRequest request = CUBE__NODE_PAUSE_REQUEST__INIT;
    request.sandbox_id = ref.id;
    auto_message Cube__NodeSandbox *paused = NULL;
    if (!node_call(next.node, &cube__node__descriptor, "Pause", &request, &paused,
                   &(struct rpc_options){.timeout_ms = NODE_SLOW_CALL_MS}, err) ||
        !transfer_send(&ref, next.node, err))
        return false;
    move_note_saved(&next, paused, true);
    next.saved_bytes = paused->saved_bytes;
    return record_save(record, &next, err);
}

/* Its client never asked for a pause, so a restart of a nodelet must not leave it in one. */
static bool keep_starting(struct record *record, const char *first, struct move_outcome *outcome,
                          struct error *err)
{
    int64_t deadline = deadline_after(PATIENCE_MS * time_scale());
    if (first && move_start(record, first, outcome, err))
        return true;
    struct error setback = first ? *err : (struct error){.code = ERROR_UNAVAILABLE};
    for (*err = setback; err->code == ERROR_UNAVAILABLE || err->code == ERROR_TIMEOUT;) {
        if (deadline_left(deadline) == 0)
            break;
        task_sleep(RETRY_MS);
        auto_free char *node =
            volume_node_of_mounts(record->sandbox->spec) ?: xstrdup(record->sandbox->node);
        if (move_start(record, node, outcome, err)) {
            outcome->setback = setback;
            return true;
        }
    }
    return false;
}

bool move_finish(struct record *record, const char *first, struct move_outcome *outcome,
                 struct error *err)
{
    bool started = keep_starting(record, first, outcome, err), recorded;
    struct error failure;
    if (started || !record->sandbox->in_store) {
        /* If it is in fact paused, the node's next heartbeat says so. */
        Cube__Sandbox next = *record->sandbox;
        next.moving = next.in_store = next.resuming = false;
        next.saved = SAVED(NONE);
        next.saved_bytes = 0;
        recorded = record_save(record, &next, &failure);
    } else {
        Cube__NodeSandbox actual = CUBE__NODE_SANDBOX__INIT;
        actual.state = CUBE__NODE_SANDBOX_STATE__NODE_STATE_PAUSED;
        actual.memory_kept = record->sandbox->saved != SAVED(FILES);
        actual.memory_saved = record->sandbox->saved == SAVED(MEMORY);
        actual.saved_bytes = record->sandbox->saved_bytes;
        recorded = lifecycle_adopt(record, &actual, &failure);
    }
    if (!recorded)
        *err = failure;
    return started && recorded;
}

static void recover(void *argument)
{
    auto_record struct record *record = argument;
    struct move_outcome outcome;
    struct error err;
    if (!move_finish(record, NULL, &outcome, &err))
        log_warn("finish moving sandbox %s: %s", record->sandbox->spec->id, err.message);
}

void move_recover(void)
{
    struct record *record;
    table_foreach (record, record_table())
        if (record->sandbox->moving && record_try_lock(record))
            task_start(recover, record);
}
