/* A microVM that is past its deadline and cannot be paused. A VMM that its guest has taken over
 * would otherwise run for good, by failing every save. */
#pragma once

#include "nodelet/sandbox/sandbox.h"

/* Notes that a pause at the deadline has failed, having begun at `began` on the monotonic clock.
 * Once they have failed for `[node] overdue_seconds` on end, with nothing wrong with the host, the
 * sandbox dies. It is held. Waits. */
void overdue_note_failure(struct sandbox *sandbox, int64_t began, const struct error *cause);
