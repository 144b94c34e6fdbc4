/* The one process of the switch that stays root. It loads the eBPF programs, keeps the gateway link
 * and the firewall's table, and connects sandboxes' links. It parses nothing from a sandbox or a
 * network, does not trust the daemon, and ends when that does. */
#pragma once

#include "vswitch/root/request.h"

#define ROOT_HELPER_OPTION "--root-helper"

/* Its connection to the daemon is descriptor 3. Returns the exit status. */
int root_helper_main(void);

/* Whether it would do that: only to a sandbox's link or a sandbox's flows. */
bool root_helper_permits(const struct root_request *request, struct error *err);
/* The network namespace that it would make a link into, or -1: only that of a container of ours,
 * and never the host's own. */
int root_helper_open_network(pid_t pid, struct error *err);
