/* Keeps what an input makes the code under test do away from the host, even if that code is wrong.
 */
#pragma once

/* Empty at the start, in memory, and the only place that the code under test may write to. */
#define FENCE_SCRATCH "/dev/shm"

/* For a process with one thread. It is left with no network, no device but /dev/null, no privilege
 * beyond files, and files that it cannot change but for FENCE_SCRATCH and `output`, if given. */
void fence_enter(const char *output);
/* After that: no connection, even to a unix socket, no other program and no signal to a process. */
void fence_narrow(void);
