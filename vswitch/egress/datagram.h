/* Carries UDP on a host that does not forward packets. */
#pragma once

#include "vswitch/port/port.h"

bool datagram_start(struct error *err);

/* A socket on which guests' datagrams arrive. It must last while it has sessions. */
struct datagram_door {
    int fd;
    unsigned sessions;
};

/* Sends on a datagram that came from `peer`, and from then on carries the replies back. False if
 * the flow is denied or has no room. */
bool datagram_carry(struct port *port, const struct flow_key *flow, uint64_t started_ns,
                    struct datagram_door *door, const struct sockaddr_in *peer, const void *data,
                    size_t size);
