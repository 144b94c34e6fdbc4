/* Asking another proxy for a connection: SOCKS5 (RFC 1928 and 1929) or HTTP's CONNECT. */
#pragma once

#include "common/http/transport.h"
#include "common/net/domain.h"

enum {
    HOP_CREDENTIAL_SIZE = 256
};

struct hop {
    bool socks;
    char host[DOMAIN_SIZE];
    uint16_t port;
    char username[HOP_CREDENTIAL_SIZE], password[HOP_CREDENTIAL_SIZE];
};

/* http:// or socks5://, then [USER:PASSWORD@]HOST:PORT. */
bool hop_parse_url(const char *url, struct hop *hop, struct error *err);

/* Waits until `transport`, which is connected to the hop, leads on to a name or an IPv4 address. */
bool hop_open(const struct hop *hop, struct transport *transport, const char *host, uint16_t port,
              int64_t timeout_ms, struct error *err);
