/* Links, addresses and routes. Every call blocks, and is safe on any thread. Making what exists
 * already is a success. Addresses are in host byte order. */
#pragma once

#include <sys/types.h>

#include "common/net/range.h"

struct netlink;

enum {
    /* In place of a network namespace's descriptor: the one that we are in. */
    NETLINK_OWN = -1
};

/* NULL on failure. */
struct netlink *netlink_open(int namespace, struct error *err);
void netlink_close(struct netlink *netlink);

static inline void cleanup_netlink(struct netlink **netlink)
{
    netlink_close(*netlink);
}

#define auto_netlink __attribute__((cleanup(cleanup_netlink)))

/* `name` gets the gateway's MAC address. `peer` is made in `namespace`. */
bool netlink_add_veth(struct netlink *netlink, const char *name, const char *peer, int namespace,
                      struct error *err);
/* Takes a link that does not exist. */
bool netlink_remove_link(struct netlink *netlink, const char *name, struct error *err);
bool netlink_find_link(struct netlink *netlink, const char *name, unsigned *ifindex,
                       struct error *err);
/* Sets IFF_UP and `flags`. */
bool netlink_raise_link(struct netlink *netlink, unsigned ifindex, unsigned flags,
                        struct error *err);

bool netlink_add_address(struct netlink *netlink, unsigned ifindex, uint32_t address,
                         unsigned prefix_length, struct error *err);
/* ERROR_EXISTS, if the range has a route already. */
bool netlink_add_route(struct netlink *netlink, unsigned ifindex, struct range range,
                       uint32_t gateway, struct error *err);

/* Makes every address a local one, on that loopback link. */
bool netlink_claim_all(struct netlink *netlink, unsigned ifindex, struct error *err);

struct local_range {
    struct range range;
    unsigned ifindex;
};

/* All that the host takes as addressed to itself, broadcasts included, on the heap. */
bool netlink_local_ranges(struct netlink *netlink, struct local_range **ranges, size_t *count,
                          struct error *err);
/* A non-blocking socket that becomes readable when those may have changed, or -1. */
int netlink_watch_routes(struct error *err);
