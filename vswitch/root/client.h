/* How the daemon, which gives up root, has its helper (helper.h) do what needs root. */
#pragma once

#include "vswitch/bpf/layout.h"
#include "vswitch/host/link.h"

/* As root: starts the helper, and fills `datapath` with its maps. If the helper ends later,
 * `on_loss` is called. Waits. */
bool root_start(void (*on_loss)(void), struct error *err);
/* Waits for the helper to end. */
void root_stop(void);

/* As link_connect, into the namespace of a container's process unless `pid` is 0. Waits. */
bool root_connect_link(struct link *link, pid_t pid, struct error *err);
/* As frame_reset_guest. No other task runs meanwhile. */
void root_reset_guest(const struct port_state *port, const struct flow_key *key,
                      const struct flow *flow);
/* As flows_remove, and has the host stop tracking the flow by the next root_flush. Neither waits.
 */
bool root_remove_flow(const struct flow_key *key, struct flow *flow);
void root_flush(void);
