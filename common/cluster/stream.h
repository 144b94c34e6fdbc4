/* Byte streams between daemons, on one machine or two. Each end has a plain, non-blocking socket,
 * and a slow reader holds the writer back. A stream that is cut looks like one that has ended, so
 * what is sent on it must mark its own end. */
#pragma once

#include "common/cluster/link.h"

/* Runs in a task. `fd` is its to close. */
typedef void cluster_stream_handler(int fd, const struct peer *peer, void *context);

/* Serves HOME/run/SERVICE.sock. */
bool cluster_stream_serve(const char *service, cluster_stream_handler *handle, void *context,
                          struct error *err);
/* Starts the handler for a peer on another machine. Returns the socket to relay its link to, or -1.
 */
int cluster_stream_start(cluster_stream_handler *handle, const struct peer *peer, void *context,
                         struct error *err);

/* A socket joined to the service, or -1. `where` is a peer_url or the path of its unix socket.
 * Waits. Only a task may open one to another machine; any thread may use it. */
int cluster_stream_open(const char *where, const char *service, int64_t timeout_ms,
                        struct error *err);

/* Copies both ways between a link and a local socket, which it closes, until both are done. */
void cluster_stream_relay(struct transport *link, int fd);
/* Takes over the link, and returns a socket that leads to it, or -1. */
int cluster_stream_bridge(struct transport *link, struct error *err);
