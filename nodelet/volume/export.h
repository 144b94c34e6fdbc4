/* Serves a host folder to a microVM as 9P, over a connection of the agent's channel. The server is
 * diod, which trusts its client, so it runs in namespaces that hold only that folder and its own
 * libraries, as no user of the host, under a system call filter, and in the machine's cgroup. */
#pragma once

#include "nodelet/machine/machine.h"

/* Waits. The server ends with the connection or the machine. */
bool volume_export(struct machine *machine, const Cube__NodeMount *mount, struct error *err);

#define EXPORT_OPTION "--volume-server"

/* The nodelet runs its own program again with EXPORT_OPTION to make that jail, and main hands over
 * to this. `argv` is HOST-PATH ro|rw; descriptor 3 is the connection, and those that follow are the
 * cgroup's doors. */
_Noreturn void volume_export_main(int argc, char **argv);
