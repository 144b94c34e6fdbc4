/* The door of the node's port. It does the TLS and reads a link's greeting (common/cluster/link.h).
 * For a peer that has proved who it is, and may have the service, it asks the nodelet for a plain
 * socket, and relays. It holds the node's key, and the nodelet believes it about who a peer is. */
#pragma once

#include <netinet/tcp.h>
#include <sys/socket.h>

#include "common/channel/tunnel.h"
#include "common/cluster/stream.h"
#include "proto/door.pb-c.h"

#define LINKS_DOOR "node-door"

enum door_service {
    DOOR_RPC,
    DOOR_TUNNEL,
    DOOR_VOLUMES,
    DOOR_SERVICE_COUNT,
};

void links_door_offer(enum door_service service, cluster_stream_handler *handle, void *context);
/* DOOR_TUNNEL. The dialer's context is NULL. */
void links_door_offer_tunnel(tunnel_dialer *dial);
/* After member_start, and an offer of each service. It does nothing in a closed cluster. Waits. */
bool links_door_open(struct error *err);
void links_door_close(void);

/* The nodelet's side of one visit: the socket for the door, or -1. A visit that no honest door
 * would announce is ERROR_FORBIDDEN. */
int links_door_admit(const Cube__DoorVisit *visit, struct error *err);

/* What any door that holds links needs: the node's identity, and these system calls. */
void links_door_write_news(Cube__DoorNews *news);
#define LINKS_CALLS                                                                                \
    ALLOW_IF(getsockopt, 2, TCP_INFO), ALLOW_IF(setsockopt, 2, TCP_KEEPIDLE),                      \
        ALLOW_IF(setsockopt, 2, TCP_KEEPINTVL), ALLOW_IF(setsockopt, 2, TCP_KEEPCNT),              \
        ALLOW_IF(setsockopt, 2, TCP_USER_TIMEOUT), ALLOW_IF(setsockopt, 2, SO_LINGER)

_Noreturn void links_door_main(void);
