/* How the proxy reaches a port of a sandbox. It sends the node a TunnelOpen; the node dials the
 * sandbox's channel and sends a ChannelReply. On its own machine the node then passes the connected
 * descriptor, so it is not in the path of the bytes; to another its door relays them. */
#pragma once

#include "common/channel/channel.h"
#include "common/http/transport.h"

/* Waits. A connection to the port, or NULL with the node's error, to which channel_port_closed
 * applies. `address` is the path of the node's tunnel socket, or its peer_url; if no link to that
 * can be made, the errno is EHOSTUNREACH. */
struct transport *tunnel_open(const char *address, const char *sandbox_id, uint16_t port,
                              int64_t timeout_ms, struct error *err);

/* Returns channel_dial's result for the sandbox. */
typedef int tunnel_dialer(const char *sandbox_id, uint16_t port, void *context, struct error *err);

/* The node's side of one connection. Closes `fd`. */
void tunnel_serve(int fd, tunnel_dialer *dial, void *context);
/* A link_relay for another machine's proxy. `fd` leads to tunnel_serve. */
void tunnel_relay(struct transport *link, int fd);
