/* Who may reach a port. The agent checks its own token again; the proxy's check is what keeps a
 * stranger from waking a sandbox or using up its connections. */
#pragma once

#include "common/http/server.h"
#include "proto/route.pb-c.h"

#define ACCESS_TRAFFIC_HEADER "E2b-Traffic-Access-Token"

enum access {
    ACCESS_REFUSED,
    ACCESS_PUBLIC,   /* a user's port; it may wake the sandbox */
    ACCESS_OWNER,    /* envd or the interpreter, with the token or a signature; it may too */
    ACCESS_UNPROVEN, /* what envd answers, or refuses in its own words, for anyone; it may not */
};

/* `path` is the one that the sandbox will see. `url` is NULL unless the request is a signed file
 * URL. `now` is in seconds since 1970. */
enum access access_decide(const Cube__Route *route, uint16_t port,
                          const struct http_request *request, const char *path,
                          const Cube__FileSignature *url, int64_t now, struct error *err);
