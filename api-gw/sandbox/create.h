/* Reads a request for a new sandbox. */
#pragma once

#include "api-gw/frame/route.h"
#include "common/tls/digest.h"
#include "proto/sandbox.pb-c.h"

/* Checks a body, which it changes, and returns the client's part of the record on the heap, or
 * NULL. `default_timeout` is in seconds. */
Cube__Sandbox *create_parse(json_t *body, const char *team, int64_t default_timeout,
                            struct error *err);

/* What lets the scheduler recognise a request that is sent again. */
struct repeat_guard {
    char key[256];
    char digest[DIGEST_TEXT_SIZE];
};

/* Takes the client's Idempotency-Key, or makes a key. Call it before the body is changed. */
bool repeat_guard_read(const struct api_request *request, struct repeat_guard *guard,
                       struct error *err);
