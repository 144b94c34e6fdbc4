/* The name that a connection's first bytes ask for: a TLS ClientHello's SNI, or an HTTP Host. */
#pragma once

#include <stdint.h>

#include "common/net/domain.h"

enum {
    GREETING_MAX = 32 << 10
};

enum greeting {
    GREETING_INCOMPLETE,
    GREETING_NAMELESS, /* another protocol, no name, two names, or malformed */
    GREETING_TLS,
    GREETING_HTTP,
};

/* `size` is at most GREETING_MAX, and at that size the result is never GREETING_INCOMPLETE. */
enum greeting greeting_parse(const uint8_t *data, size_t size, char name[DOMAIN_SIZE]);
/* The name in the value of a Host header. */
bool greeting_parse_host(const char *value, size_t length, char name[DOMAIN_SIZE]);
