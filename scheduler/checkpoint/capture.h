/* Checkpoints on their nodes. Both functions wait. */
#pragma once

#include "scheduler/sandbox/record.h"

/* Has the node save a sandbox, whose record is locked, under an id from checkpoint_hold. Returns
 * what it saved, on the heap, or NULL. */
Cube__NodeCheckpoint *capture_take(const struct record *record, const char *id, bool files_only,
                                   struct error *err);

/* Frees a checkpoint's space now if the node is up; else that follows from its next heartbeat. */
void capture_discard(const char *node, const char *id);

static inline Cube__SavedState capture_saved_state(const Cube__NodeCheckpoint *taken)
{
    return taken->memory_kept ? CUBE__SAVED_STATE__SAVED_STATE_MEMORY
                              : CUBE__SAVED_STATE__SAVED_STATE_FILES;
}
