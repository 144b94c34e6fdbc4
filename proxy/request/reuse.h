/* Which requests may follow each other on one connection into a sandbox. */
#pragma once

#include "proxy/request/access.h"

enum {
    REUSE_SENDER_MAX = 8 << 10
};

/* What a request shows of who sent it, on the heap. A load balancer puts strangers on one client
 * connection, and a server may take a connection's first request to vouch for the rest, so only
 * requests with the same text follow each other. NULL if it must have a connection to itself. */
char *reuse_sender(const struct http_request *request, const Cube__Route *route,
                   enum access access);

/* Whether it may be sent again when it is not known to have arrived. */
bool reuse_may_repeat(const struct http_request *request);
