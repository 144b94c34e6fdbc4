/* Work that changes a process's namespaces, and so cannot be done in the daemon. The nodelet runs
 * its own program, or cube-box, with HELPER_OPTION, and main hands over to helper_main. */
#pragma once

#include "nodelet/machine/machine.h"

#define OWN_PROGRAM "/proc/self/exe"
#define HELPER_OPTION "--container-helper"

enum {
    HELPER_TIMEOUT_MS = 60000
};

/* `argv` starts after HELPER_OPTION, and is one of:
 *
 *   crun|gvisor RUNTIME-ROOT ID AGENT MEMORY-MB DISK-LOOP LAYER-LOOP...
 *     In the machine's folder. Descriptor 3 is the agent's listening socket, and those that follow
 *     are the cgroup's doors. Mounts the root in a namespace of its own and becomes that OCI
 *     runtime, which leaves the pid of the container's first process in HELPER_PID_FILE.
 *
 *   direct ...
 *     The same with no runtime. See direct.h.
 *
 *   start RUNTIME-ROOT ID SENTRY-PID
 *     For gvisor, whose launch leaves the container waiting.
 *
 *   restore ...
 *     As crun, but that CRIU takes the runtime's place. criu_helper.h has that, and the verbs
 *     dump and connect.
 *
 *   mount PID HOST-PATH GUEST-PATH ro|rw
 *     Descriptor 3 is a pidfd of the container's first process. */
_Noreturn void helper_main(int argc, char **argv);

#define HELPER_PID_FILE "init.pid"

/* The backend's `mount`, by means of the helper. Waits. */
bool helper_mount(struct machine *machine, const Cube__NodeMount *mount, struct error *err);

/* Programs take a new boot id to mean that their processes have gone, as they have. */
bool helper_write_boot_id(const char *path, struct error *err);
