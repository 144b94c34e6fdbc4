/* The one link through which all sandboxes meet the host's stack, with the /16 that holds their
 * node-local addresses. */
#pragma once

#include "common/base/error.h"

/* Makes the link and the firewall's table, or takes over those of an earlier run. From then on it
 * keeps track of whether the host forwards. Waits. */
bool gateway_start(struct error *err);
/* After that: whether the address, in host byte order, is in the /16. */
bool gateway_range_holds(uint32_t address);
/* Waits. */
bool gateway_remove(struct error *err);

/* A non-blocking SOCK_STREAM listener or SOCK_DGRAM socket on the gateway's address, or -1. */
int gateway_listen(int type, uint16_t port, struct error *err);
