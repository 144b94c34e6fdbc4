/* The routes of all running sandboxes, at most about a second old, for when the scheduler is down.
 * It may also have some that have ended. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/route.pb-c.h"

void standby_start(void);
/* To read until the next wait; or NULL. */
const Cube__Route *standby_find(const char *sandbox_id);
/* Whether it has been filled. */
bool standby_ready(void);
/* It has each sandbox that was running at this time on the monotonic clock. */
int64_t standby_as_of(void);
