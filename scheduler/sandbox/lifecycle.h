/* The operations that move a sandbox between states. All of them wait. */
#pragma once

#include "scheduler/sandbox/record.h"

/* For the proxy: waits for any change in progress, resumes the sandbox if it is paused and allows
 * that, and returns a copy of its record, which may still be paused. NULL on failure. */
Cube__Sandbox *lifecycle_wake(const char *id, struct error *err);
