/* The addresses that a sandbox was given for names that its policy mentions. Connections to those
 * go to the egress proxy whatever their port. All sandboxes share one map, so each keeps its
 * latest. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    NAMED_PER_SANDBOX = 256
};

/* Zeroed is empty. */
struct named_addresses {
    uint32_t *items; /* oldest first */
    size_t count;
};

/* `serial` is the port's. The address is in host byte order. */
void named_add(struct named_addresses *named, uint32_t serial, uint32_t address);
void named_forget(struct named_addresses *named, uint32_t serial);
