/* One request to an S3-compatible server, at a URL that carries its own signature. It is built on
 * common/http because the nodelet runs itself for each container, and loading libcurl's libraries
 * would add to every create. */
#pragma once

#include "common/base/message.h"

enum {
    OBJECT_HOST_SIZE = 256
};

struct object_request {
    const char *method, *url;
    const char *authorities; /* PEM, trusted besides the system's; or "" */
    ProtobufCBinaryData body;
    /* For each wait for progress. Nothing is tried again once this much has passed in all. */
    int64_t timeout_ms;
};

/* Waits. A broken connection and a busy or failing server are tried again. `reply`, which may be
 * NULL, gets the body on the heap. A missing object is ERROR_NOT_FOUND, and any other failure
 * ERROR_UNAVAILABLE with the server's cause. Errors never show the signature. */
bool object_call(const struct object_request *request, ProtobufCBinaryData *reply,
                 struct error *err);

/* The parts of "http[s]://HOST[:PORT][/TARGET]". */
struct object_url {
    bool secure;
    char authority[OBJECT_HOST_SIZE + 8]; /* as the Host header has it */
    char host[OBJECT_HOST_SIZE];          /* an IPv6 address has no brackets */
    int64_t port;
    const char *target; /* points into the text */
};

bool object_parse_url(const char *text, struct object_url *url, struct error *err);
