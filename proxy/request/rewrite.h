/* What changes in a request on its way into a sandbox. */
#pragma once

#include "proto/route.pb-c.h"
#include "proxy/request/address.h"

/* The Host to send, on the heap. */
char *rewrite_host(const struct http_request *request, const Cube__Route *route, uint16_t port);
void rewrite_headers(const struct http_request *request, const struct address *address,
                     struct http_headers *headers);
/* A redirect to "/x" from a port reached by path prefix must stay under that prefix. */
void rewrite_location(const struct http_request *request, const struct address *address,
                      struct http_headers *reply);
