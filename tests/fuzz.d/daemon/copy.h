/* Runs each input in a fork of this process, so that it finds a daemon as it was when it had
 * started: its memory, its files in FENCE_SCRATCH and its clock. */
#pragma once

#include "tests/fuzz.d/target.h"

/* Once the daemon has started. From here on, time passes only by copy_pass_time. */
void copy_prepare(void);
/* Returns what `run` does. It aborts if the fork does, or if that leaks and `check_leaks` is set.
 */
bool copy_run(bool (*run)(struct input input), struct input input, bool check_leaks);

/* In a fork. */
void copy_pass_time(int64_t ms);
