/* Finds a request's row in a table of routes. */
#pragma once

#include "common/http/server.h"

/* A pattern is a path in which "{name}" stands for one segment and a last "{name...}" for the
 * rest: "/sandboxes/{id}/logs". */
struct http_route {
    const char *method; /* "GET" also takes HEAD; NULL takes any */
    const char *pattern;
    http_handler *handle;
};

/* Runs the first route that matches. Otherwise it is 404, or 405 with Allow. */
bool http_dispatch(struct http_exchange *exchange, const struct http_route *routes, size_t count,
                   void *context, struct error *err);

/* For tables with rows of their own: whether the request's path fits the pattern. If so, its parts
 * are kept for http_param. */
bool http_match(struct http_exchange *exchange, const char *pattern);
/* A part of the path that last matched, decoded (so it may hold '/'), or NULL. */
const char *http_param(const struct http_exchange *exchange, const char *name);
