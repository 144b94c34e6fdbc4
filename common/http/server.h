/* A streaming HTTP server. Each request runs the handler in a task, as soon as its head is in; the
 * handler reads the body and writes the reply at its own pace, and the client is held back to
 * match. This much is HTTP/1.1 and needs neither OpenSSL nor nghttp2; secure.h adds TLS and HTTP/2.
 *
 * Every read and write here waits. One task may read the body while another writes the reply, but
 * both must be done before the handler returns. A client that has gone is ERROR_CANCELLED. */
#pragma once

#include <jansson.h>

#include "common/http/headers.h"
#include "common/http/transport.h"

struct http_server;
struct http_exchange; /* one request and its reply; valid until the handler returns */

struct http_request {
    const char *method;
    const char *target; /* path and query, as sent */
    const char *path;   /* still percent-encoded; starts with '/' */
    const char *query;  /* what follows '?', or "" */
    const char *host;   /* with its port, or "" */
    struct http_headers headers;
    int64_t length;   /* of the body: 0 for none, or HTTP_LENGTH_UNKNOWN */
    bool upgrade;     /* it asks to switch protocol, and http_upgrade is possible */
    bool secure;      /* it came over TLS */
    const char *peer; /* the client's IP address, or "" */
};

/* True ends the reply; if none was begun it is 204. False sends the error, as
 * {"code": STATUS, "message": TEXT}, or cuts the reply short if it had begun. */
typedef bool http_handler(struct http_exchange *exchange, void *context, struct error *err);

enum {
    HTTP_REQUESTS_DEFAULT = 8192,
    HTTP_JSON_VALUES_MAX = 65536,
};

/* Zero means the default. Time-outs are multiplied by time_scale(), and may be TASK_FOREVER. */
struct http_limits {
    int64_t head_timeout_ms;  /* for a TLS handshake or a request's head: 15 s */
    int64_t idle_timeout_ms;  /* between requests: 10 min, longer than clients keep connections */
    int64_t stall_timeout_ms; /* for a body or a reply to make any progress: 5 min */
    /* Past these, a client gets 503, unless a slow one can give way (engine/room.h). */
    size_t connections; /* at once: 8192 */
    size_t requests;    /* at once: HTTP_REQUESTS_DEFAULT */
    size_t memory;      /* for http_reserve: 512 MiB */
    size_t surplus;     /* connections that are being refused: 1024 */
};

/* `limits` may be NULL. */
struct http_server *http_server_new(http_handler *handler, void *context,
                                    const struct http_limits *limits);
/* No listener or connection may be left. */
void http_server_free(struct http_server *server);
/* Serves a TCP address (tcp.h) from now on. */
bool http_server_listen(struct http_server *server, const char *address, struct error *err);
/* The same for a socket that listens already. */
void http_server_accept(struct http_server *server, int listener);
/* Serves one connection in the calling task, until it ends, and frees it. Unless `context` is NULL
 * the handler gets it in place of the server's. */
void http_server_serve(struct http_server *server, struct transport *transport, void *context);

/* What a handler keeps for as long as the client's connection lasts: `size` bytes on the heap,
 * zeroed at first. Once no handler is left on it, `release` must free them, without waiting. */
void *http_attachment(struct http_exchange *exchange, size_t size, void (*release)(void *));

/* The request. Strings belong to the exchange. */

const struct http_request *http_request(const struct http_exchange *exchange);
/* Both give the first value of that name, or NULL. A query's is decoded. */
const char *http_header(const struct http_exchange *exchange, const char *name);
const char *http_query(struct http_exchange *exchange, const char *name);

/* Up to `size` bytes of the body: the count, 0 at its end, or -1. A body that is cut short is an
 * error, never an end. The first call answers "Expect: 100-continue". */
ssize_t http_read(struct http_exchange *exchange, void *data, size_t size, struct error *err);
/* The whole body on the heap with a NUL after it, or NULL (ERROR_TOO_LARGE). It is reserved, and
 * has a head's time to come, and more as it does. `size` may be NULL. */
char *http_read_all(struct http_exchange *exchange, size_t max_size, size_t *size,
                    struct error *err);
/* Checks a body's depth and count of values, and reserves what it will take once it is parsed. */
bool http_admit_json(struct http_exchange *exchange, const char *text, size_t size,
                     struct error *err);
/* Both of those, and the body as JSON; or NULL (ERROR_INVALID). An empty body is {}. */
json_t *http_read_json(struct http_exchange *exchange, size_t max_size, struct error *err);
/* 408 or 400 if a read has failed since the body was too slow or malformed, and else 0. */
int http_body_fault(const struct http_exchange *exchange);
/* The status with which the server answers a handler that fails with `err`. */
int http_failure_status(const struct http_exchange *exchange, const struct error *err);
/* Counts memory that is held until the handler returns. ERROR_UNAVAILABLE if there is too little.
 */
bool http_reserve(struct http_exchange *exchange, size_t size, struct error *err);
/* Makes further reads of the body fail, one that is waiting too. The reply can still be sent. */
void http_stop_reading(struct http_exchange *exchange);

/* The reply. The server writes Content-Length, Transfer-Encoding and Date, and leaves the body out
 * where HEAD or the status asks for that. */

/* Fields set before the reply begins go out with it, an error reply too. */
struct http_headers *http_reply_headers(struct http_exchange *exchange);
void http_set_header(struct http_exchange *exchange, const char *name, const char *value);

/* A whole reply. `content_type` may be NULL. */
bool http_reply(struct http_exchange *exchange, int status, const char *content_type,
                const void *body, size_t size, struct error *err);
/* A 429 or a 503 gets Retry-After. */
bool http_reply_json(struct http_exchange *exchange, int status, const json_t *body,
                     struct error *err);
/* {"code": STATUS, "message": TEXT}, for a status that no error_code maps to. */
bool http_reply_error(struct http_exchange *exchange, int status, const char *message,
                      struct error *err);

/* Begins a streamed reply of `length` bytes, or HTTP_LENGTH_UNKNOWN. Does not wait: the head goes
 * out with the first write, http_flush or the handler's return. */
void http_begin(struct http_exchange *exchange, int status, int64_t length);
/* Sends at once. */
bool http_write(struct http_exchange *exchange, const void *data, size_t size, struct error *err);
bool http_flush(struct http_exchange *exchange, struct error *err);
/* Sends part of a regular file, with sendfile where the connection allows: ignore SIGPIPE. */
bool http_write_file(struct http_exchange *exchange, int fd, uint64_t offset, uint64_t size,
                     struct error *err);
/* The reply's status, or 0 if it has not begun. */
int http_status(const struct http_exchange *exchange);

/* Has the loop call `notify` once, if the client closes the connection or resets the stream before
 * the handler returns. It must not wait: signal a task, or abort a transport. NULL cancels. */
void http_on_disconnect(struct http_exchange *exchange, void (*notify)(void *), void *argument);
/* Whether the client is known to have gone. Certain only after http_on_disconnect. */
bool http_disconnected(const struct http_exchange *exchange);
/* Gives up on the exchange: its reads and writes fail, those that are waiting too. */
void http_abort(struct http_exchange *exchange);

/* Replies 101 with the reply's headers and lends out the connection, until the handler returns. */
struct transport *http_upgrade(struct http_exchange *exchange, struct error *err);
