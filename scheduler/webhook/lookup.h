/* Names, looked up on the event loop. The C library would take a worker thread for as long as a
 * tenant's name server chose, and commits need those threads. */
#pragma once

#include "common/base/error.h"

/* Waits. Up to `room` IPv4 addresses of a name or an address, from /etc/hosts or else the name
 * servers of `[network] dns` or /etc/resolv.conf: their number, or 0 with an error. */
size_t lookup_host(const char *host, uint32_t *addresses, size_t room, int64_t deadline,
                   struct error *err);
