/* Confines this process, so that a guest that takes it over has gained little: the descriptors of
 * its own machine, and nothing else of the host. */
#pragma once

#include "common/base/error.h"

/* Moves into an empty root that has been deleted, and becomes a user of its own with no groups or
 * capabilities. Needs root, a working directory that it can write to, and no other thread. */
bool jail_enter(struct error *err);

/* From here on, on every thread, a system call that a running machine has no use for ends the
 * process. It can open nothing, connect to nothing, start nothing, and map nothing executable. */
bool jail_lock(struct error *err);
