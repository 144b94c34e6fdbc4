/* The sandboxes that should exist: all in memory, and each change stored before it is reported. */
#pragma once

#include "common/base/table.h"
#include "common/loop/task.h"
#include "proto/sandbox.pb-c.h"
#include "scheduler/sandbox/usage.h"
#include "scheduler/store/store.h"

struct record {
    Cube__Sandbox *sandbox; /* replaced by record_save, so take it again after a wait */
    struct task_mutex lock;
    bool removed;
    uint64_t revision; /* record_revision() when it was last saved or loaded */
    /* For the meter: when its node last said that it ran, the event of a commit in progress that
     * ends its run, and what record_note_lost was given. */
    int64_t seen_at, closing_event;
    const char *lost_cause;
    /* Why its node said that it died. On the heap. */
    char *reported_death;
    /* The module's own. */
    unsigned references;
    struct usage charged;
    struct event *alarm;
};

static inline bool record_is_starting(const struct record *record)
{
    return record->sandbox->state == CUBE__SANDBOX_STATE__SANDBOX_STATE_STARTING;
}

static inline bool record_is_paused(const struct record *record)
{
    return record->sandbox->state == CUBE__SANDBOX_STATE__SANDBOX_STATE_PAUSED;
}

/* Loads the records. From then on `on_due` runs, in a task and with the record locked, when a
 * sandbox reaches its deadline or the end of its time as a paused one. Unless it changes that, it
 * is run again a few seconds later. */
bool records_start(void (*on_due)(struct record *record), struct error *err);

/* The record, to read until the next wait; or NULL with ERROR_NOT_FOUND. Another team's sandbox is
 * not found. `team` is NULL for the cluster's own look-ups. */
struct record *record_find(const char *team, const char *id, struct error *err);

/* Finds the record and waits until no other operation is changing the sandbox. Each change to a
 * sandbox, here or on its node, is made under this lock. */
struct record *record_lock(const char *team, const char *id, struct error *err);
/* The same for a request's reference, which may be NULL. */
struct record *record_lock_ref(const Cube__SandboxRef *ref, struct error *err);
/* Locks a record only if that needs no wait. */
bool record_try_lock(struct record *record);
/* record_lock for the sandbox that was, or is being, created with this idempotency key. NULL means
 * that there is none now. */
struct record *record_lock_repeat(const char *team, const char *key);
/* Whether there is such a sandbox. Does not wait. */
bool record_has_repeat(const char *team, const char *key);
/* A locked record of a copy of `sandbox`, which is STARTING. It holds its share of capacity, but
 * is not found or stored until it is saved as running; unlocking it before that removes it. */
struct record *record_new(const Cube__Sandbox *sandbox);
/* Takes NULL. */
void record_unlock(struct record *record);

static inline void cleanup_record(struct record **record)
{
    record_unlock(*record);
}

#define auto_record auto_cleanup(cleanup_record)

/* The rest take a locked record. */

/* Stores a copy of `next` as the record's value, and waits. `next` is usually a shallow copy of
 * record->sandbox on the stack. On failure the record is unchanged. */
bool record_save(struct record *record, const Cube__Sandbox *next, struct error *err);
/* The same, with another statement in the same transaction. */
bool record_save_with(struct record *record, const Cube__Sandbox *next,
                      const struct store_statement *also, struct error *err);
/* Says that the next save or removal is of a sandbox that is lost. It is charged only up to its
 * node's last word of it, and its event gives the cause, which is borrowed until then. */
static inline void record_note_lost(struct record *record, const char *cause)
{
    record->lost_cause = cause;
}

/* Waits. The record stays readable until it is unlocked. */
bool record_remove(struct record *record, struct error *err);
/* For a pause or resume, which may end either way: the sandbox counts both as running and as paused
 * until the record is saved or unlocked. */
void record_reserve(struct record *record);

/* Every struct record by id, for table_foreach; those still starting too. */
const struct table *record_table(void);
/* Those of one node. */
const struct table *record_table_of(const char *node);
/* Counts the saves of this run of the scheduler. */
uint64_t record_revision(void);
/* Whether this run has yet to save it. */
bool record_is_as_loaded(const struct record *record);
