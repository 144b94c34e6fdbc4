/* Sandboxes that ended unasked, of which the scheduler has not yet been told. */
#pragma once

#include "common/loop/task.h"
#include "proto/node.pb-c.h"

/* Past a limit the reason is dropped; the scheduler still sees that the sandbox has gone.
 * `ended_at` is on the wall clock, or 0 if it is not known. */
void deaths_add(const char *sandbox_id, const char *reason, int64_t ended_at);
/* Oldest first. Good until the caller next waits. */
Cube__NodeDeath **deaths_list(size_t *count);
/* Drops the oldest `count`. */
void deaths_forget(size_t count);
/* Waits until there is one. False on time-out. */
bool deaths_await(int64_t timeout_ms);
