/* A streaming HTTP/1.1 client on one connection, one request after another. Every call that takes
 * an error waits. One task may write the request's body while another reads the reply. */
#pragma once

#include "common/http/headers.h"
#include "common/http/transport.h"

struct http_client;

struct http_response {
    int status;
    struct http_headers headers;
    int64_t length; /* as the head states it, or HTTP_LENGTH_UNKNOWN */
};

/* Takes over the transport. `timeout_ms` bounds each wait for progress; it may be TASK_FOREVER. */
struct http_client *http_client_new(struct transport *transport, int64_t timeout_ms);
/* Takes NULL. */
void http_client_free(struct http_client *client);

static inline void cleanup_http_client(struct http_client **client)
{
    http_client_free(*client);
}

#define auto_http_client auto_cleanup(cleanup_http_client)

/* Begins a request with a body of `length` bytes, or HTTP_LENGTH_UNKNOWN. Does not wait: the head
 * goes out with the first write, even one of no bytes, or with the end. `headers` may be NULL. */
void http_client_begin(struct http_client *client, const char *method, const char *host,
                       const char *target, const struct http_headers *headers, int64_t length);
bool http_client_write(struct http_client *client, const void *data, size_t size,
                       struct error *err);
/* The same from a pipe that holds the bytes, without a copy. Only for a body of known length on a
 * plain transport. */
bool http_client_write_from(struct http_client *client, int pipe, size_t size, struct error *err);
bool http_client_end(struct http_client *client, struct error *err);

/* The head of the reply, valid until the next request, or NULL. Passes over 1xx other than 101. */
const struct http_response *http_client_response(struct http_client *client, struct error *err);
/* Up to `size` bytes of its body: the count, 0 at the end, or -1. */
ssize_t http_client_read(struct http_client *client, void *data, size_t size, struct error *err);
/* The same into an empty pipe, without a copy. Only for a body of known length on a plain
 * transport. */
ssize_t http_client_read_into(struct http_client *client, int pipe, size_t size, struct error *err);
/* The rest of the body on the heap with a NUL after it, or NULL. `size` may be NULL. */
char *http_client_read_all(struct http_client *client, size_t max_size, size_t *size,
                           struct error *err);

/* Whether request and reply are complete, and nothing read so far rules out another. */
bool http_client_finished(const struct http_client *client);
/* That, and the server has neither closed nor sent more since. */
bool http_client_reusable(struct http_client *client);
/* The connection, lent: to abort it, or to use it after a 101. */
struct transport *http_client_transport(struct http_client *client);
