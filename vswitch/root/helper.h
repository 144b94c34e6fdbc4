/* The one process of the switch that stays root. It loads the eBPF programs, keeps the gateway link
 * and the firewall's table, and connects sandboxes' links. It parses nothing from a sandbox or a
 * network, does not trust the daemon, and ends when that does. */
#pragma once

#include "vswitch/root/request.h"

#define ROOT_HELPER_OPTION "--root-helper"

/* Its connection to the daemon is descriptor 3. Returns the exit status. */
int root_helper_main(void);

/* Whether it would do that: only to a sandbox's link, and never into the host's own namespace. */
bool root_helper_permits(const struct root_request *request, struct error *err);
