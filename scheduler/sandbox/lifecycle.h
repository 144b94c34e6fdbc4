/* The operations that move a sandbox between states. All of them wait. Each has the node act first
 * and stores the result after; reconcile.h repairs a record that a crash left behind. */
#pragma once

#include "scheduler/sandbox/record.h"

/* For the proxy: waits for any change in progress, resumes the sandbox if it is paused and allows
 * that, and returns a copy of its record, which may still be paused. NULL on failure. */
Cube__Sandbox *lifecycle_wake(const char *id, struct error *err);

/* What a pause on its present node keeps, given the node's word on its memory. Does not wait. */
Cube__SavedState lifecycle_saved_state(const Cube__Sandbox *sandbox, bool memory_kept);

/* As record_lock_ref. A guest can draw out the operations that are ahead, so if they take long the
 * node is told to kill it meanwhile, and they fail. */
struct record *lifecycle_lock_to_kill(const Cube__SandboxRef *ref, struct error *err);

/* The rest take a locked record. */

/* Needs no node: one that is down kills the sandbox when it returns. */
bool lifecycle_kill(struct record *record, struct error *err);
/* Succeeds only once the shared store has it too, where that is in use. */
bool lifecycle_pause(struct record *record, bool files_only, struct error *err);
/* `lifecycle` replaces the sandbox's. */
bool lifecycle_resume(struct record *record, int64_t timeout_ms, const Cube__Lifecycle *lifecycle,
                      struct error *err);
bool lifecycle_set_timeout(struct record *record, int64_t timeout_ms, bool only_extend,
                           struct error *err);
/* Zero keeps a paused sandbox for ever. */
bool lifecycle_set_retention(struct record *record, int64_t retention_ms, struct error *err);
/* Pauses or kills a sandbox whose time is up. */
void lifecycle_expire(struct record *record);
/* Stores the state that the node says the sandbox is in. */
bool lifecycle_adopt(struct record *record, const Cube__NodeSandbox *actual, struct error *err);

/* ERROR_CONFLICT for a paused sandbox. `action` completes "resume it to ...". Does not wait. */
bool lifecycle_require_running(const struct record *record, const char *action, struct error *err);
