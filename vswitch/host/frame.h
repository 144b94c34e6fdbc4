/* Packets that the daemon itself puts on a link. Addresses and ports are in network byte order. */
#pragma once

#include <netinet/ip.h>
#include <stdbool.h>

#include "vswitch/bpf/layout.h"

enum {
    FRAME_TTL = 64
};

/* A packet socket, which receives the IP packets that arrive on `ifindex` unless that is 0. */
int frame_socket(unsigned ifindex);

/* Tells a guest that a TCP connection is over. If the sequence number is out of date the guest asks
 * for proof, and the eBPF program answers that with an exact reset. */
void frame_reset_guest(const struct port_state *port, const struct flow_key *key,
                       const struct flow *flow);

/* Sends an empty UDP datagram to the gateway's MAC address. */
bool frame_send_probe(int fd, unsigned ifindex, __be32 from, __be32 to);
