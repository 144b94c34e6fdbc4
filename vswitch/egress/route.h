/* Where the daemon connects on a sandbox's behalf, and how it gets there. For a name it uses only
 * addresses that it has looked up and judged itself, whatever address the guest had dialled. */
#pragma once

#include "common/http/transport.h"
#include "vswitch/port/port.h"

enum {
    ROUTE_ADDRESSES_MAX = 3
};

struct route {
    char name[DOMAIN_SIZE]; /* "" for a route to an address */
    uint16_t port;
    /* To try in turn. None if the sandbox's own proxy is to look the name up. */
    uint32_t addresses[ROUTE_ADDRESSES_MAX];
    size_t address_count;
    struct verdict verdict;
};

struct route route_to_address(const struct policy *policy, uint32_t address, uint16_t port);
/* Waits. Fails if the name is allowed and has no address; a denial is in the verdict. */
bool route_to_name(const struct port *owner, const char *name, uint16_t port, struct route *route,
                   struct error *err);
/* Whether an allowed route is allowed under this policy too. */
bool route_holds(const struct route *route, const struct policy *policy);
/* "HOST:PORT" of the proxy that would carry TCP on this route, on the heap; or NULL. */
char *route_via(const struct route *route, const struct policy *policy);

/* Waits. A TCP connection along an allowed route, or NULL. It never goes round a proxy. */
struct transport *route_connect(struct port *owner, const struct route *route, struct error *err);
/* Waits. ERROR_INVALID if sandboxes may not use this proxy. */
bool route_check_proxy(const Cube__NetworkProxy *proxy, struct error *err);
