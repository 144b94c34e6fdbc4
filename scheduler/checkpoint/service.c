#include "scheduler/checkpoint/service.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/checkpoint/capture.h"
#include "scheduler/checkpoint/fork.h"
#include "scheduler/checkpoint/index.h"
#include "scheduler/checkpoint/name.h"
#include "scheduler/move/move.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/lifecycle.h"
#include "scheduler/shared/source.h"
#include "scheduler/team/quota.h"
#include "scheduler/team/storage.h"
#include "scheduler/team/team.h"
#include "scheduler/template/catalogue.h"

static bool admit(const char *team_name, const char *text, struct checkpoint_name *name,
                  struct error *err)
{
    if (*text && !checkpoint_name_parse(team_name, text, name, err))
        return false;
    if (*text && catalogue_has_name(team_name, name->base))
        return error_set(err, ERROR_EXISTS, "%s is the name of a template", name->base);
    const Cube__Team *team = team_find(team_name, err);
    int64_t count;
    return team && checkpoint_count(team_name, &count, err) &&
           quota_check_snapshots(team, count, err);
}

static bool take_and_add(const struct record *record, const char *id, const char *name,
                         bool files_only, const char *call_key, struct error *err)
{
    const char *node = record->sandbox->node;
    auto_message Cube__NodeCheckpoint *taken =
        source_check_store(node, err) ? capture_take(record, id, files_only, err) : NULL;
    if (!taken || !source_publish(BUNDLE_KIND(CHECKPOINT), id, node, err))
        return false;
    const Cube__SandboxSpec *spec = record->sandbox->spec;
    if (!storage_check(spec->team, taken->held_bytes, err)) {
        capture_discard(record->sandbox->node, id);
        return false;
    }
    Cube__SandboxSpec origin = CUBE__SANDBOX_SPEC__INIT;
    origin.template_id = spec->template_id;
    origin.build_id = spec->build_id;
    origin.backend = spec->backend;
    origin.cpus = spec->cpus;
    origin.memory_mib = spec->memory_mib;
    origin.disk_mib = spec->disk_mib;
    origin.cpu_features = taken->memory_kept ? move_cpu_features(record->sandbox) : 0;

    Cube__Checkpoint checkpoint = CUBE__CHECKPOINT__INIT;
    checkpoint.id = (char *)id;
    checkpoint.team = spec->team;
    checkpoint.name = (char *)name;
    checkpoint.sandbox_id = spec->id;
    checkpoint.node = record->sandbox->node;
    checkpoint.created_at = clock_wall_ms();
    checkpoint.saved = capture_saved_state(taken);
    checkpoint.size_bytes = taken->size_bytes;
    checkpoint.held_bytes = taken->held_bytes;
    checkpoint.origin = &origin;
    if (!checkpoint_add(&checkpoint, record->sandbox, call_key, err))
        return false;
    log_info("snapshot %s was taken of sandbox %s", id, spec->id);
    return true;
}

static bool serve_create(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)context;
    const Cube__CheckpointCreateRequest *request = message;
    auto_record struct record *record = record_lock_ref(request->ref, err);
    if (!record)
        return false;
    /* The call is sent again if the scheduler restarted before it answered. */
    auto_message Cube__Checkpoint *checkpoint =
        checkpoint_find_by_call(request->ref->id, rpc_idempotency_key(call));
    if (checkpoint)
        return rpc_reply(call, checkpoint);

    struct checkpoint_name name = {0};
    if (!lifecycle_require_running(record, "take a snapshot", err) ||
        !admit(request->ref->team, request->name, &name, err))
        return false;
    char id[CHECKPOINT_ID_SIZE];
    checkpoint_hold(id, request->ref->team);
    bool added =
        take_and_add(record, id, name.full, request->files_only, rpc_idempotency_key(call), err);
    checkpoint_release(id);
    checkpoint = added ? checkpoint_find(request->ref->team, id, err) : NULL;
    return checkpoint && rpc_reply(call, checkpoint);
}

static bool serve_list(struct rpc_call *call, const void *query, void *context, struct error *err)
{
    (void)context;
    auto_message Cube__CheckpointPage *page = checkpoint_list(query, err);
    return page && rpc_reply(call, page);
}

static bool serve_delete(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)call;
    (void)context;
    const Cube__CheckpointRef *ref = message;
    auto_message Cube__Checkpoint *checkpoint = checkpoint_find(ref->team, ref->name, err);
    if (!checkpoint || !checkpoint_remove(checkpoint->id, err))
        return false;
    log_info("snapshot %s was deleted", checkpoint->id);
    capture_discard(checkpoint->node, checkpoint->id);
    return true;
}

static bool serve_fork(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)context;
    auto_message Cube__ForkResults *results = fork_sandbox(request, err);
    return results && rpc_reply(call, results);
}

/* Only a checkpoint of the sandbox's own history is sure to have its size and its image. */
static Cube__Checkpoint *find_in_history(const Cube__CheckpointRef *ref, struct error *err)
{
    auto_message Cube__CheckpointPage *history = checkpoint_history(ref->sandbox_id, err);
    if (!history)
        return NULL;
    if (!*ref->name && !*history->head) {
        error_format(err, ERROR_CONFLICT, "sandbox %s has no snapshot yet", ref->sandbox_id);
        return NULL;
    }
    auto_message Cube__Checkpoint *checkpoint =
        checkpoint_find(ref->team, *ref->name ? ref->name : history->head, err);
    if (!checkpoint)
        return NULL;
    for (size_t i = 0; i < history->n_checkpoints; i++) {
        if (text_equal(history->checkpoints[i]->id, checkpoint->id))
            return take_pointer(&checkpoint);
    }
    error_format(err, ERROR_CONFLICT, "snapshot %s is not in the history of sandbox %s", ref->name,
                 ref->sandbox_id);
    return NULL;
}

static bool call_node(const struct record *record, const char *method,
                      const Cube__Checkpoint *checkpoint, void *reply, struct error *err)
{
    Cube__NodeCheckpointRef ref = CUBE__NODE_CHECKPOINT_REF__INIT;
    ref.sandbox_id = record->sandbox->spec->id;
    ref.checkpoint_id = checkpoint->id;
    return source_call(BUNDLE_KIND(CHECKPOINT), checkpoint->id, record->sandbox->node, method, &ref,
                       reply, err);
}

static bool serve_rollback(struct rpc_call *call, const void *message, void *context,
                           struct error *err)
{
    (void)context;
    const Cube__CheckpointRef *ref = message;
    auto_record struct record *record = record_lock(ref->team, ref->sandbox_id, err);
    if (!record || !lifecycle_require_running(record, "roll it back", err))
        return false;
    auto_message Cube__Checkpoint *checkpoint = find_in_history(ref, err);
    if (!checkpoint || !call_node(record, "Rollback", checkpoint, NULL, err) ||
        !store_write(CHECKPOINT_SET_HEAD(ref->sandbox_id, checkpoint->id), NULL, err))
        return false;
    log_info("sandbox %s was rolled back to %s", ref->sandbox_id, checkpoint->id);
    return rpc_reply(call, checkpoint);
}

static bool serve_diff(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__CheckpointRef *ref = message;
    auto_record struct record *record = record_lock(ref->team, ref->sandbox_id, err);
    if (!record || !lifecycle_require_running(record, "compare its files", err))
        return false;
    auto_message Cube__Checkpoint *checkpoint = find_in_history(ref, err);
    auto_message Cube__NodeDiff *diff = NULL;
    return checkpoint && call_node(record, "Diff", checkpoint, &diff, err) && rpc_reply(call, diff);
}

static bool serve_history(struct rpc_call *call, const void *message, void *context,
                          struct error *err)
{
    (void)context;
    const Cube__SandboxRef *ref = message;
    auto_message Cube__CheckpointPage *history =
        record_find(ref->team, ref->id, err) ? checkpoint_history(ref->id, err) : NULL;
    return history && rpc_reply(call, history);
}

static const struct rpc_method methods[] = {
    {"Create", serve_create},   {"List", serve_list}, {"Delete", serve_delete},
    {"Fork", serve_fork},       {"Diff", serve_diff}, {"Rollback", serve_rollback},
    {"History", serve_history},
};

bool checkpoints_start(struct rpc_server *server, struct error *err)
{
    rpc_server_add(server, &cube__checkpoints__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return checkpoint_index_open(err);
}
