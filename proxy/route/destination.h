/* A sandbox as the proxy knows it: its route, and connections to it. */
#pragma once

#include "common/http/client.h"
#include "proto/route.pb-c.h"

struct destination {
    Cube__Route *route; /* replaced by a refresh, so take it again after a wait */
    int64_t fetched_at, used_at;
    unsigned references;
    int64_t owner_requests, public_requests, unproven_requests;
    /* The rest is upstream.h's. */
    LIST_HEAD(, upstream) kept;
    size_t kept_count;
    unsigned edition;
    int64_t crowded_until;
};

/* No connection may be kept to it. */
void destination_free(struct destination *destination);

/* Waits for a new connection through the sandbox's node. NULL with tunnel_open's error, or with
 * ERROR_NOT_FOUND if the route says that it is not running. */
struct http_client *destination_dial(struct destination *destination, uint16_t port,
                                     struct error *err);

/* Whether an error lies with the port, which is closed or misbehaves, and not on the way to it. */
bool destination_at_fault(const struct error *err);
/* Makes it such an error. False. */
bool destination_blame(uint16_t port, struct error *err);
