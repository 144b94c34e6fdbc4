/* Confines this process, so that a guest that takes it over has gained little: the descriptors of
 * its own machine, and nothing else of the host. */
#pragma once

#include <stdint.h>

#include "common/base/error.h"

/* Moves into empty namespaces, whose root is an empty folder, and becomes a user of its own with no
 * groups or capabilities. Needs root, /proc and no other thread. A process cannot change its pid
 * namespace, so that one is for its parent to make. */
bool jail_enter(struct error *err);

/* Before anything that a guest or an earlier VMM wrote is read. From here on it can build a
 * machine, with its threads, and do what jail_lock leaves. Any other system call fails. */
bool jail_narrow(uint64_t file_size_max, struct error *err);

/* From here on, on every thread, a system call that a running machine has no use for ends the
 * process. It can open nothing, connect to nothing, start nothing, map nothing executable, and make
 * no file larger than `file_size_max`. */
bool jail_lock(uint64_t file_size_max, struct error *err);
