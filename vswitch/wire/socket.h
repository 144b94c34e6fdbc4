/* The daemon's own connections. */
#pragma once

#include "common/base/error.h"

/* Waits. A connected, non-blocking socket of `type`, or -1. `address` is a sockaddr_in or a
 * sockaddr_in6. */
int socket_connect(const void *address, int type, int64_t timeout_ms, struct error *err);
/* The same over TCP, for a host that the operator named and the C library looks up. */
int socket_connect_host(const char *host, uint16_t port, int64_t timeout_ms, struct error *err);
/* For TCP: no delay, and probes that find a peer that has vanished. */
void socket_tune(int fd);
/* Ends a TCP connection with a reset, so that the peer cannot take it for a complete stream. */
void socket_reset(int fd);
