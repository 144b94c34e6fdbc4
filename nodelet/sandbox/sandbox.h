/* The node's sandboxes and their records. A sandbox's folder, HOME/node/sandboxes/ID, holds its
 * record and, while it is paused, the checkpoint "paused".
 *
 * Whoever changes a sandbox, or uses its machine across a wait, holds it. Holders take turns. */
#pragma once

#include "common/base/table.h"
#include "nodelet/machine/machine.h"
#include "nodelet/sandbox/history.h"
#include "proto/node_store.pb-c.h"

enum {
    SANDBOX_ID_MAX = 63
};

struct sandbox {
    char id[SANDBOX_ID_MAX + 1];
    char *folder;
    Cube__NodeSandboxState state;
    /* Both are NULL while it is being created, and if its record is damaged. */
    Cube__NodeSandboxSpec *spec;
    Cube__StoredLaunch *launch;
    struct machine_resources resources;
    /* Set while it runs, and while it is paused by being frozen in place. */
    struct machine *machine;
    uint64_t saved_bytes; /* by its last pause */
    bool memory_kept;     /* as in NodeSandbox */
    bool counted;         /* against the node's capacity */
    struct history history;
    /* The time through which pauses at its deadline have failed; see overdue.h. */
    int64_t unsaved_since, unsaved_until;

    struct task_mutex turn;
    /* Its holder is about to stop or replace its machine, so a new connection should wait. */
    bool moving;
    size_t references;
    bool removed;
};

/* Waits for its turn. NULL with ERROR_NOT_FOUND if there is no such sandbox by then. */
struct sandbox *sandbox_hold(const char *id, struct error *err);
/* The same, and ERROR_CONFLICT unless it is running. */
struct sandbox *sandbox_hold_running(const char *id, struct error *err);
/* Adds one with a valid, unused id, in the state CREATING, and holds it. */
struct sandbox *sandbox_add(const char *id);
void sandbox_release(struct sandbox *sandbox);

static inline void cleanup_sandbox(struct sandbox **sandbox)
{
    if (*sandbox)
        sandbox_release(*sandbox);
}

#define auto_release auto_cleanup(cleanup_sandbox)

/* The path of a running sandbox's channel, on the heap, or NULL. Waits for a create, pause, resume
 * or rollback to end, and for nothing else. */
char *sandbox_channel(const char *id);

/* Without holding: what these give is good until the caller next waits. */
struct sandbox *sandbox_peek(const char *id);
const struct table *sandbox_table(void);

/* Makes `machine`, which may be NULL, the sandbox's, and ends the one that it had. If the new one
 * dies, a running sandbox is removed and its death is reported. */
void sandbox_set_machine(struct sandbox *sandbox, struct machine *machine);
/* Counts the sandbox against the node's capacity, or stops doing so. */
bool sandbox_reserve(struct sandbox *sandbox, struct error *err);
void sandbox_unreserve(struct sandbox *sandbox);

/* Records the sandbox as being in `state` with `machine`, and changes nothing else. Durable for a
 * paused one: nothing else outlives the host's kernel. Waits. */
bool sandbox_save(const struct sandbox *sandbox, Cube__NodeSandboxState state,
                  const struct machine *machine, struct error *err);
/* A new sandbox's folder and first record, in two steps, so that it can be written while the
 * machine is being claimed. It counts only once it is confirmed. The first waits. */
bool sandbox_draft(const struct sandbox *sandbox, const struct machine *machine, struct error *err);
bool sandbox_confirm(const struct sandbox *sandbox, struct error *err);
/* Gives a new one all that a whole record says, but for its machine and its memory. */
void sandbox_fill(struct sandbox *sandbox, const Cube__StoredSandbox *record);
/* Ends the sandbox and discards its folder. It is freed when it is released. Does not wait. */
void sandbox_remove(struct sandbox *sandbox);
/* The same, and the scheduler is told why, as by deaths_add. */
void sandbox_die(struct sandbox *sandbox, const char *reason, int64_t ended_at);

/* The folder of the checkpoint "paused", on the heap. */
char *sandbox_paused_folder(const struct sandbox *sandbox);

/* Reads the records, takes over the machines that they name, and undoes what an earlier nodelet
 * left half-done. Waits. */
bool sandbox_recover(struct error *err);
