/* The middle of a proxy: one exchange carried to another server and back, streaming both ways. */
#pragma once

#include "common/http/client.h"
#include "common/http/server.h"

struct http_forward {
    /* What to send. Build `headers` with http_headers_pass_on. */
    const char *host, *target;
    const struct http_headers *headers;
    /* Optional. May change http_reply_headers before they go out. */
    void (*on_response)(struct http_exchange *exchange, int status, void *context);
    /* Optional. Takes the place of http_write for the reply's body, and gets no bytes at its end.
     */
    bool (*write_body)(struct http_exchange *exchange, const void *data, size_t size, void *context,
                       struct error *err);
    void *context;
    /* Filled in: body bytes each way. */
    uint64_t sent, received;
    /* And whether another request may follow this one to a server that is not ours. It may not
     * where a careless server could have lost step. */
    bool may_follow;
};

/* Waits until the reply has ended. It carries upgrades such as WebSocket, and closes `upstream` if
 * the client goes. On failure with http_status(exchange) still 0, the caller may send a reply of
 * its own. Afterwards http_client_reusable says whether `upstream` can serve again. */
bool http_forward(struct http_exchange *exchange, struct http_client *upstream,
                  struct http_forward *forward, struct error *err);
