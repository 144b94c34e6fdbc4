#include "scheduler/checkpoint/capture.h"

#include "common/base/log.h"
#include "scheduler/node/registry.h"

Cube__NodeCheckpoint *capture_take(const struct record *record, const char *id, bool files_only,
                                   struct error *err)
{
    Cube__NodeCheckpointRef ref = CUBE__NODE_CHECKPOINT_REF__INIT;
    ref.sandbox_id = record->sandbox->spec->id;
    ref.checkpoint_id = (char *)id;
    ref.files_only = files_only;
    Cube__NodeCheckpoint *taken = NULL;
    return node_call(record->sandbox->node, &cube__node__descriptor, "Checkpoint", &ref, &taken,
                     &(struct rpc_options){.timeout_ms = NODE_SLOW_CALL_MS}, err)
               ? taken
               : NULL;
}

void capture_discard(const char *node, const char *id)
{
    Cube__NodeCheckpointRef ref = CUBE__NODE_CHECKPOINT_REF__INIT;
    ref.checkpoint_id = (char *)id;
    struct error err;
    if (!node_call(node, &cube__node__descriptor, "DeleteCheckpoint", &ref, NULL, NULL, &err))
        log_warn("checkpoint %s will be deleted later: %s", id, err.message);
}
