/* A node's tunnel socket, through which the proxy reaches a port of a sandbox. The proxy sends a
 * TunnelOpen. The node dials the sandbox's channel, sends a ChannelReply and then passes the
 * connected descriptor, so it is not in the path of the bytes. Every call waits. */
#pragma once

#include "common/channel/channel.h"

/* A non-blocking socket joined to the port, or -1 with the node's error, to which
 * channel_port_closed applies. */
int tunnel_open(const char *path, const char *sandbox_id, uint16_t port, int64_t timeout_ms,
                struct error *err);

/* Returns channel_dial's result for the sandbox. */
typedef int tunnel_dialer(const char *sandbox_id, uint16_t port, void *context, struct error *err);

/* The node's side of one connection. Closes `fd`. */
void tunnel_serve(int fd, tunnel_dialer *dial, void *context);
