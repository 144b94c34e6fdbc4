/* The verbs of helper.h that run CRIU. All run in the machine's folder. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

/* In a machine's folder and a checkpoint's: what a restored container must find unchanged. */
#define CRIU_BOOT_ID "boot_id"
/* In a machine's folder while it is restored. */
#define CRIU_IMAGES "images"
/* How the name of each file that a dump makes ends. */
#define CRIU_IMAGE_SUFFIX ".img"
/* Tells maker.plugin.c the container's root on the host. */
#define CRIU_MAKER_VARIABLE "CUBE_NAMESPACE_MAKER"

enum {
    CRIU_TIMEOUT_MS = 600000
};

/* dump PID CHANNEL FREEZER-GROUP FOLDER
 * Saves the processes of the container whose first is PID, and leaves the group frozen if it gets
 * so far. It needs no nodelet to finish. */
bool criu_helper_dump(char **argv, struct error *err);

/* In place of the OCI runtime, in a finished stage. Descriptor 3 is the agent's listening socket.
 * Standard input is a socket, on which the first process's pid is sent once its network namespace
 * is there; a byte must come back once that has its link. `root` is the container's on the host. */
bool criu_helper_restore(const char *machine_folder, uid_t root, struct error *err);

/* connect HELPER-PID INIT-PID ROOT
 * That exchange, for which CRIU calls back. */
bool criu_helper_connect(char **argv, struct error *err);
