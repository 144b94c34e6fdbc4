/* One request, from its address to the end of its reply. */
#pragma once

#include "common/http/server.h"

struct relay {
    /* At once in one sandbox. Each kind of access is counted apart. */
    int64_t max_requests;
};

/* An http_handler; the context is a struct relay. */
bool relay_handle(struct http_exchange *exchange, void *context, struct error *err);
