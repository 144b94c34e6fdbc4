/* The switch's one nftables table, which is the same however many sandboxes there are. Both wait.
 */
#pragma once

#include <stdint.h>

#include "common/base/error.h"

enum {
    /* The table gives a probe this TTL, which shows that nobody has flushed it. */
    FIREWALL_PROBE_TTL = 7
};

/* The table has the name of the gateway link. `base` begins its /16. Replaces it atomically. */
bool firewall_install(const char *gateway, uint32_t base, struct error *err);
/* Takes a table that does not exist. */
bool firewall_remove(const char *gateway, struct error *err);
