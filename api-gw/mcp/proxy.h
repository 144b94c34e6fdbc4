/* The gateway's way to the proxy, which may be on another machine. */
#pragma once

#include "common/http/transport.h"

struct proxy_address {
    bool secure;
    char host[256]; /* a name, or an IP address without brackets */
    int port;
};

/* http://HOST[:PORT] or https://HOST[:PORT]. */
bool proxy_parse_url(const char *url, struct proxy_address *address, struct error *err);
/* A connection to [mcp] proxy_url, or NULL. Waits. */
struct transport *proxy_dial(struct error *err);
