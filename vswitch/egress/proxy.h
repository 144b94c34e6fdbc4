/* The egress proxy: serves the TCP connections that the eBPF program turns to the daemon. */
#pragma once

#include "vswitch/port/port.h"

bool proxy_start(struct error *err);

/* Carries one connection of a port, or resets it. Waits until it ends; `fd` stays the caller's. */
void proxy_serve(struct port *port, const struct flow_key *key, uint64_t started_ns, int fd);
