/* Where creates wait while the nodes have no room for them. Teams take turns, so one team's burst
 * delays another's create by one place a round; within a team it is first come, first served. */
#pragma once

#include "common/base/error.h"

bool queue_configure(struct error *err);

/* Takes room for one sandbox, without waiting, or fails as placement_choose does. */
typedef bool queue_attempt(void *argument, struct error *err);

/* Runs `attempt` now, unless others of the team are waiting, and again in the team's turn while it
 * fails for lack of room. Waits. When the wait is over its limit, or the queue is full and this
 * team has the most in it, the error is ERROR_UNAVAILABLE. */
bool queue_admit(const char *team, queue_attempt *attempt, void *argument, struct error *err);

/* There may be room now. Does not wait. */
void queue_poke(void);
size_t queue_length(void);
