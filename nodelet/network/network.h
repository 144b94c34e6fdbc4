/* A machine's link to the switch. A link goes when its machine does, and passes nothing until it is
 * bound. On a host where the switch cannot work these succeed, the log says why, and machines reach
 * nothing. All run in a task and wait. */
#pragma once

#include <sys/types.h>

#include "common/rpc/server.h"
#include "proto/agent.pb-c.h"
#include "proto/network.pb-c.h"

/* Before any machine is made. Serves Network.Log and Network.Explain. */
bool network_start(struct rpc_server *server, struct error *err);

/* For a microVM: a new tap (IFF_TAP | IFF_NO_PI | IFF_VNET_HDR), non-blocking, which lasts until
 * its last descriptor is closed. The guest may have any MAC address. *fd is -1 if there is no
 * network. */
bool network_add_tap(const char *machine_id, int *fd, struct error *err);
/* For a container: gives the network namespace of `pid` an eth0 with its address and route. */
bool network_add_veth(const char *machine_id, pid_t pid, struct error *err);

/* Opens the link under a policy, or replaces that. NULL is the default policy. A template build
 * gives its own id as `sandbox_id`. The switch remembers it across restarts of any daemon. */
bool network_bind(const char *machine_id, const char *sandbox_id, const char *team,
                  const Cube__NetworkPolicy *policy, struct error *err);
/* When a machine is destroyed, whether or not it had a link. Does not wait. */
void network_release(const char *machine_id);

/* Sets `network`, `nameservers` and `ca_certificates`, to static data. Does not wait. */
void network_describe(Cube__AgentClaim *claim);
