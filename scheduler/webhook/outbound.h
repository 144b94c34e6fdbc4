/* Connections to addresses that a tenant chose. They keep to the boundary that sandboxes have, and
 * use the name servers, the proxy and the authorities of [network]. IPv4 only, as sandboxes are. */
#pragma once

#include "common/http/transport.h"
#include "common/net/domain.h"

enum {
    TARGET_URL_MAX = 2048
};

struct target {
    bool secure;
    char host[DOMAIN_SIZE]; /* a name or an IPv4 address */
    uint16_t port;
    char authority[DOMAIN_SIZE + 8]; /* for the Host field */
    char path[TARGET_URL_MAX + 2];   /* with the query */
};

/* An http or https URL with no user, password or fragment. */
bool outbound_parse(const char *url, struct target *target, struct error *err);
/* Refuses an address that is closed. A name passes: what it leads to is checked at each use. */
bool outbound_check(const struct target *target, struct error *err);

/* Waits. Looks the host up once, and dials only an address of that answer that is open. Returns the
 * connection, inside TLS if the target is secure, or NULL. */
struct transport *outbound_connect(const struct target *target, int64_t deadline,
                                   struct error *err);
