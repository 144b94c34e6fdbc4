/* A microVM that is past its deadline and cannot be paused. A VMM that its guest has taken over
 * would otherwise run for good, by failing every save. The sandbox is held for both calls. */
#pragma once

#include "nodelet/sandbox/sandbox.h"

/* Before a pause at the deadline, while the scheduler waits and so cannot move the deadline. If
 * such pauses have failed for `[node] overdue_seconds` on end, the sandbox dies, and this fails. */
bool overdue_check(struct sandbox *sandbox, struct error *err);
/* After one has failed. The count starts again if the host may be to blame. Waits. */
void overdue_note_failure(struct sandbox *sandbox, const struct error *cause);
