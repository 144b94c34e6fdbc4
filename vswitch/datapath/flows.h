/* The table of flows that the eBPF programs keep. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include "vswitch/bpf/layout.h"

/* Calls `visit` with a copy of each flow. It may remove flows, and must not wait. */
void flows_each(void (*visit)(const struct flow_key *key, const struct flow *flow, void *context),
                void *context);

/* Removes the flow that began at flow->started, and updates `flow` with its last state. False if
 * another has taken its key. */
bool flows_remove(const struct flow_key *key, struct flow *flow);

/* The flow as the host sees it: one that the daemon carries leads to the daemon. */
struct flow_key flow_on_host(const struct flow_key *key, const struct flow *flow);
/* Whether there is a flow that the host sees so. */
bool flows_have_on_host(const struct flow_key *seen);

/* False if there is none, or it is that of the slot's earlier holder. */
bool flows_find(const struct flow_key *key, struct flow *flow);
/* The flow behind a packet that came from `peer` to the daemon's `port`. */
bool flows_find_relayed(const struct sockaddr_in *peer, uint16_t port, int protocol,
                        struct flow_key *key, struct flow *flow);

uint32_t flow_slot(const struct flow_key *key);
/* Whether it belongs to the sandbox that now holds its slot. */
bool flow_is_current(const struct flow_key *key, const struct flow *flow);
/* Whether it has been over, or silent, for so long that it should go. */
bool flow_expired(const struct flow_key *key, const struct flow *flow, int64_t now_ns);
