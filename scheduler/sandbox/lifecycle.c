#include "scheduler/sandbox/lifecycle.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "scheduler/move/move.h"
#include "scheduler/node/registry.h"
#include "scheduler/shared/source.h"
#include "scheduler/team/quota.h"
#include "scheduler/team/team.h"

enum {
    /* The least that a sandbox woken by traffic is given, so that it can answer. */
    WAKE_TIMEOUT_MS = 300000,
    KILL_PATIENCE_MS = 10000,
};

static bool call_node(const struct record *record, const char *method, const void *request,
                      void *reply, struct error *err)
{
    return node_call(record->sandbox->node, &cube__node__descriptor, method, request, reply,
                     &(struct rpc_options){.timeout_ms = NODE_SLOW_CALL_MS}, err);
}

static Cube__NodeSandboxRef node_ref(const struct record *record)
{
    Cube__NodeSandboxRef ref = CUBE__NODE_SANDBOX_REF__INIT;
    ref.sandbox_id = record->sandbox->spec->id;
    return ref;
}

bool lifecycle_require_running(const struct record *record, const char *action, struct error *err)
{
    if (record->sandbox->lost)
        return error_set(err, ERROR_UNAVAILABLE,
                         "sandbox %s is lost, unless its node, %s, comes back",
                         record->sandbox->spec->id, record->sandbox->node);
    return !record_is_paused(record) ||
           error_set(err, ERROR_CONFLICT, "sandbox %s is paused: resume it to %s",
                     record->sandbox->spec->id, action);
}

bool lifecycle_kill(struct record *record, struct error *err)
{
    /* The node goes first so that its room is free once the record's is. */
    Cube__NodeSandboxRef ref = node_ref(record);
    struct error node_err;
    if (*record->sandbox->node && !node_call(record->sandbox->node, &cube__node__descriptor, "Kill",
                                             &ref, NULL, NULL, &node_err))
        log_warn("sandbox %s will end when its node is back: %s", ref.sandbox_id, node_err.message);
    if (!record_remove(record, err))
        return false;
    log_info("sandbox %s was killed", ref.sandbox_id);
    return true;
}

static void insist_on_kill(void *argument)
{
    auto_free char *id = argument;
    task_sleep(KILL_PATIENCE_MS * time_scale());
    struct error err;
    const struct record *record = record_find(NULL, id, &err);
    if (!record || !*record->sandbox->node)
        return;
    auto_free char *node = xstrdup(record->sandbox->node);
    Cube__NodeSandboxRef ref = CUBE__NODE_SANDBOX_REF__INIT;
    ref.sandbox_id = id;
    node_call(node, &cube__node__descriptor, "Kill", &ref, NULL, NULL, &err);
}

struct record *lifecycle_lock_to_kill(const Cube__SandboxRef *ref, struct error *err)
{
    const struct record *record = ref ? record_find(ref->team, ref->id, err) : NULL;
    if (record && record->lock.locked)
        task_start(insist_on_kill, xstrdup(ref->id));
    return record_lock_ref(ref, err);
}

static int64_t retention_end(const Cube__Lifecycle *lifecycle)
{
    return lifecycle->paused_retention_ms ? clock_wall_ms() + lifecycle->paused_retention_ms : 0;
}

Cube__SavedState lifecycle_saved_state(const Cube__Sandbox *sandbox, bool memory_kept)
{
    const Cube__NodeInfo *node = node_info(sandbox->node);
    if (!memory_kept)
        return CUBE__SAVED_STATE__SAVED_STATE_FILES;
    return node && placement_keeps_memory(node, sandbox->spec->backend)
               ? CUBE__SAVED_STATE__SAVED_STATE_MEMORY
               : CUBE__SAVED_STATE__SAVED_STATE_FROZEN;
}

static bool save_paused(struct record *record, const Cube__NodeSandbox *paused, bool sent,
                        struct error *err)
{
    Cube__Sandbox next = *record->sandbox;
    next.state = CUBE__SANDBOX_STATE__SANDBOX_STATE_PAUSED;
    if (!record_is_paused(record)) {
        next.end_at = clock_wall_ms();
        next.delete_at = retention_end(next.lifecycle);
    }
    next.saved_bytes = paused->saved_bytes;
    move_note_saved(&next, paused, sent);
    next.moving = false;
    if (!record_save(record, &next, err))
        return false;
    log_info("sandbox %s was paused", record->sandbox->spec->id);
    return true;
}

static bool save_resumed(struct record *record, int64_t timeout_ms,
                         const Cube__Lifecycle *lifecycle, Cube__SavedState restored,
                         struct error *err)
{
    Cube__Sandbox next = *record->sandbox;
    next.state = CUBE__SANDBOX_STATE__SANDBOX_STATE_RUNNING;
    next.restored = restored;
    next.in_store = next.moving = next.resuming = false;
    next.saved = CUBE__SAVED_STATE__SAVED_STATE_NONE;
    next.saved_bytes = 0;
    next.delete_at = 0;
    next.lifecycle = (Cube__Lifecycle *)lifecycle;
    next.timeout_ms = timeout_ms;
    next.end_at = clock_wall_ms() + timeout_ms;
    if (!record_save(record, &next, err))
        return false;
    log_info("sandbox %s was resumed", record->sandbox->spec->id);
    return true;
}

bool lifecycle_pause(struct record *record, bool files_only, struct error *err)
{
    Cube__NodePauseRequest request = CUBE__NODE_PAUSE_REQUEST__INIT;
    request.sandbox_id = record->sandbox->spec->id;
    request.files_only = files_only;
    request.overdue = record->sandbox->end_at <= clock_wall_ms();
    record_reserve(record);
    auto_message Cube__NodeSandbox *paused = NULL;
    const char *node = record->sandbox->node;
    if (!source_check_store(node, err) || !call_node(record, "Pause", &request, &paused, err))
        return false;
    Cube__BundleRef bundle = bundle_ref(BUNDLE_KIND(SANDBOX), request.sandbox_id);
    bool shared = transfer_is_needed(node), sent = shared && transfer_send(&bundle, node, err);
    if (sent == shared && save_paused(record, paused, sent, err))
        return true;
    /* Its processes have gone, so it cannot be as it was. */
    if (sent != shared && !paused->memory_kept &&
        save_paused(record, paused, false, &(struct error){0}))
        return error_prefix(err, "it is paused, but is only on its node for now");
    /* The pause may have taken the last of the disk. If this fails too, a heartbeat settles it. */
    Cube__NodeSandboxRef ref = node_ref(record);
    call_node(record, "Resume", &ref, NULL, &(struct error){0});
    return false;
}

bool lifecycle_resume(struct record *record, int64_t timeout_ms, const Cube__Lifecycle *lifecycle,
                      struct error *err)
{
    const Cube__SandboxSpec *spec = record->sandbox->spec;
    const Cube__Team *team = team_find(spec->team, err);
    struct placement_request place = placement_request_of(spec, false);
    if (!team || !team_constrain(team, &place, err) ||
        !quota_check_timeout(team, timeout_ms, err) ||
        !quota_check_running(team, usage_of_team(team->name), place.size, err))
        return false;
    /* A move replaces the record's value, into which the argument may point. */
    Cube__Lifecycle wanted = *lifecycle;
    struct move_outcome outcome;
    return move_start(record, NULL, &outcome, err) &&
           save_resumed(record, timeout_ms, &wanted, outcome.restored, err);
}

bool lifecycle_set_timeout(struct record *record, int64_t timeout_ms, bool only_extend,
                           struct error *err)
{
    const Cube__Team *team = team_find(record->sandbox->spec->team, err);
    if (!team || !quota_check_timeout(team, timeout_ms, err) ||
        !lifecycle_require_running(record, "set its timeout", err))
        return false;
    Cube__Sandbox next = *record->sandbox;
    next.timeout_ms = timeout_ms;
    next.end_at = clock_wall_ms() + timeout_ms;
    if (only_extend && next.end_at <= record->sandbox->end_at)
        return true;
    return record_save(record, &next, err);
}

bool lifecycle_set_retention(struct record *record, int64_t retention_ms, struct error *err)
{
    if (!quota_check_duration("retention", retention_ms, err))
        return false;
    Cube__Lifecycle lifecycle = *record->sandbox->lifecycle;
    lifecycle.paused_retention_ms = retention_ms;
    Cube__Sandbox next = *record->sandbox;
    next.lifecycle = &lifecycle;
    next.delete_at = record_is_paused(record) ? retention_end(&lifecycle) : 0;
    return record_save(record, &next, err);
}

void lifecycle_expire(struct record *record)
{
    /* The node may know that it was paused after this record was written. */
    if (node_is_awaited(record->sandbox->node))
        return;
    const Cube__Lifecycle *lifecycle = record->sandbox->lifecycle;
    bool pauses = lifecycle->auto_pause && !record_is_paused(record);
    /* A restored record may lack the call that gave the sandbox more time. */
    const char *node = record->sandbox->node;
    if (!pauses && record_is_as_loaded(record) && node_is_heard(node) && node_is_held(node))
        return;
    struct error err;
    bool ok = pauses ? lifecycle_pause(record, lifecycle->files_only, &err)
                     : lifecycle_kill(record, &err);
    if (!ok)
        log_warn("sandbox %s is past its deadline: %s", record->sandbox->spec->id, err.message);
}

static int64_t wake_timeout(const Cube__Sandbox *sandbox)
{
    const Cube__Team *team = team_find(sandbox->spec->team, NULL);
    int64_t timeout_ms = MAX(sandbox->timeout_ms, WAKE_TIMEOUT_MS);
    int64_t limit_ms = team ? team->quota->timeout_seconds * 1000 : 0;
    return limit_ms ? MIN(timeout_ms, limit_ms) : timeout_ms;
}

bool lifecycle_adopt(struct record *record, const Cube__NodeSandbox *actual, struct error *err)
{
    if (actual->state == CUBE__NODE_SANDBOX_STATE__NODE_STATE_PAUSED)
        return save_paused(record, actual, false, err);
    return save_resumed(record, wake_timeout(record->sandbox), record->sandbox->lifecycle,
                        record->sandbox->saved, err);
}

Cube__Sandbox *lifecycle_wake(const char *id, struct error *err)
{
    auto_record struct record *record = record_lock(NULL, id, err);
    if (!record)
        return NULL;
    const Cube__Sandbox *sandbox = record->sandbox;
    const Cube__Team *team = team_find(sandbox->spec->team, NULL);
    bool wakes = record_is_paused(record) && sandbox->lifecycle->auto_resume &&
                 sandbox->saved != CUBE__SAVED_STATE__SAVED_STATE_FILES && team && !team->disabled;
    if (wakes && !lifecycle_resume(record, wake_timeout(sandbox), sandbox->lifecycle, err))
        return NULL;
    return message_copy(record->sandbox);
}
