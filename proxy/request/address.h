/* Which port of which sandbox a request is for. */
#pragma once

#include "common/http/server.h"

enum {
    ADDRESS_ID_MAX = 48
};

struct address {
    char sandbox_id[ADDRESS_ID_MAX + 1]; /* empty if the request names none */
    uint16_t port;
    size_t prefix_length; /* of the part of the path that named them, if one did */
};

/* Tries the host name (PORT-ID.DOMAIN), then the fields E2b-Sandbox-Id and E2b-Sandbox-Port, then
 * the path (/sandbox/ID/PORT/...). With none of them, the port is envd's and the id is the one
 * that the access token starts with, or empty. */
bool address_of_request(const struct http_request *request, struct address *address,
                        struct error *err);
