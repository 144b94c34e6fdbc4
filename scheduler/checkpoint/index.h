/* The checkpoints that should exist, and the tree that they form. A sandbox's head is the
 * checkpoint that it last took, started from or was rolled back to; it is the parent of the next.
 * Results are on the heap, and NULL on failure. */
#pragma once

#include "proto/control.pb-c.h"
#include "scheduler/store/store.h"

enum {
    CHECKPOINT_ID_SIZE = 21
};

/* After records_start. */
bool checkpoint_index_open(struct error *err);

/* Chooses the id of a checkpoint that a node is about to make, and keeps it from being collected
 * until checkpoint_release, whether it is added or not. Meanwhile it counts as one of `team`'s,
 * unless that is NULL. */
void checkpoint_hold(char id[CHECKPOINT_ID_SIZE], const char *team);
void checkpoint_release(const char *id);
bool checkpoint_is_wanted(const char *id);

/* Stores it as a child of its sandbox's head, and makes it the head. It takes its name over from
 * any other checkpoint. `call_key` is the idempotency key of the call that made it. Waits. */
bool checkpoint_add(const Cube__Checkpoint *checkpoint, const Cube__Sandbox *of,
                    const char *call_key, struct error *err);
/* Its children, and sandboxes whose head it is, pass to its parent. Waits. */
bool checkpoint_remove(const char *id, struct error *err);
/* A statement for the store. It does nothing if the checkpoint is gone. */
#define CHECKPOINT_SET_HEAD(sandbox, checkpoint)                                                   \
    SQL("INSERT INTO heads SELECT ?, id, id FROM checkpoints WHERE id = ? "                        \
        "ON CONFLICT DO UPDATE SET checkpoint = excluded.checkpoint",                              \
        sandbox, checkpoint)

/* By name or id, as name.h describes. */
Cube__Checkpoint *checkpoint_find(const char *team, const char *text, struct error *err);
Cube__Checkpoint *checkpoint_find_by_call(const char *sandbox, const char *call_key);
/* "" if the sandbox has none. */
bool checkpoint_head(const char *sandbox, char head[CHECKPOINT_ID_SIZE], struct error *err);
/* With those that are being taken. */
bool checkpoint_count(const char *team, int64_t *count, struct error *err);
Cube__CheckpointPage *checkpoint_list(const Cube__CheckpointQuery *query, struct error *err);
Cube__CheckpointPage *checkpoint_history(const char *sandbox, struct error *err);
