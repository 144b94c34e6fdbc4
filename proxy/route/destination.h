/* A sandbox as the proxy knows it: its route, and connections to it. */
#pragma once

#include "common/http/client.h"
#include "proto/route.pb-c.h"

enum {
    DESTINATION_IDLE_MAX = 8,      /* kept connections to one sandbox */
    DESTINATION_IDLE_TOTAL = 2048, /* and to all */
    DESTINATION_IDLE_MS = 20000,
};

struct destination {
    Cube__Route *route; /* replaced by a refresh, so take it again after a wait */
    int64_t fetched_at, used_at;
    unsigned references;
    int64_t owner_requests, public_requests;
    struct idle_connection {
        struct http_client *client;
        int64_t since;
    } idle[DESTINATION_IDLE_MAX]; /* oldest first */
    size_t idle_count;
};

void destination_free(struct destination *destination);

/* Waits for a new connection through the sandbox's node. NULL with tunnel_open's error, or with
 * ERROR_NOT_FOUND if the route says that it is not running. */
struct http_client *destination_dial(struct destination *destination, uint16_t port,
                                     struct error *err);

/* Whether an error lies with the port, which is closed or misbehaves, and not on the way to it. */
bool destination_at_fault(const struct error *err);
/* Makes it such an error. False. */
bool destination_blame(uint16_t port, struct error *err);

/* A kept connection to envd that is still open, or NULL. */
struct http_client *destination_take_idle(struct destination *destination);
/* Takes over a connection to envd: keeps it if it can serve again, or frees it. */
void destination_keep_idle(struct destination *destination, struct http_client *client);
/* Closes those that have been idle since before `time`, on the monotonic clock. */
void destination_close_idle(struct destination *destination, int64_t time);
