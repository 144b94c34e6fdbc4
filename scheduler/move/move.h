/* Saved sandboxes between nodes and the shared store. A record's node is the sandbox's one owner. A
 * new owner is given the sandbox paused, is then recorded, and only then runs it. Each function
 * takes a locked record, and all that can fail waits. */
#pragma once

#include "scheduler/node/placement.h"
#include "scheduler/sandbox/record.h"

/* Whether it is paused, and its state was sent to the store. Then it outlives its node. */
static inline bool move_is_stored(const struct record *record)
{
    return record_is_paused(record) && record->sandbox->in_store;
}

/* Whether the store is also known to have all of that still. */
bool move_is_safe(const struct record *record);
/* Makes that so, for a sandbox that is paused on its node. */
bool move_store(struct record *record, struct error *err);
/* Records that a stored sandbox is on no node. Frozen processes are given up. */
bool move_release(struct record *record, struct error *err);
/* The same, and has the node remove its copy. */
bool move_evict(struct record *record, struct error *err);

/* Ends the doubt that a resume with no clear answer has left, if the node says that it is stopped.
 */
bool move_settle(struct record *record, struct error *err);

/* The CPU features that its memory relies on, were it saved now. */
uint64_t move_cpu_features(const Cube__Sandbox *sandbox);
/* Fills in what a pause has kept, and whether the store has been sent that. */
void move_note_saved(Cube__Sandbox *next, const Cube__NodeSandbox *paused, bool sent);
/* What a node must offer it, borrowing from the record. */
struct placement_request move_request(const struct record *record);

struct move_outcome {
    /* What it came back with. */
    Cube__SavedState restored;
    /* Why it is back on its old node, if it was meant to leave. */
    struct error setback;
};

/* Has a node run a sandbox that is paused: `first` unless that is NULL, or else the best that will
 * take it, or in the end the one that it was on. Of the record it changes only the owner and
 * `resuming`, which whoever stores that it runs must clear. */
bool move_start(struct record *record, const char *first, struct move_outcome *outcome,
                struct error *err);

/* A running sandbox is moved by these two. Between them it still runs as far as clients can tell,
 * and they wait. The first pauses and stores it; the second must follow even if that fails. With
 * no `first` it starts where it is. If the second fails, the sandbox is left paused. */
bool move_suspend(struct record *record, struct error *err);
bool move_finish(struct record *record, const char *first, struct move_outcome *outcome,
                 struct error *err);
/* Finishes the moves that an earlier scheduler began. Does not wait. */
void move_recover(void);

/* Room on a node that is set aside for what is on its way there. */
struct move_room {
    const char *node;
    struct usage size;
};

struct move_room move_room_take(const char *node, struct usage size);
/* Takes a zeroed one, and one that was released. */
void move_room_release(struct move_room *room);

#define auto_room auto_cleanup(move_room_release)
