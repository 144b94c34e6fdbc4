/* For the targets whose parsers take an HTTP request. */
#pragma once

#include "common/http/server.h"
#include "tests/fuzz.d/target.h"

/* Has `handler`, with `notes` as its context, serve "POST /", then `head`, and `body` with its
 * length. Returns whether it noted anything. */
bool post_to(http_handler *handler, struct input head, struct input body, size_t piece,
             struct evbuffer *notes);
