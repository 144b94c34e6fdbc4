/* The start line and fields of an HTTP/1 message. The only module that knows http-parser. */
#pragma once

#include <event2/buffer.h>

#include "common/http/headers.h"
#include "common/http/transport.h"

enum head_kind {
    HEAD_REQUEST,
    HEAD_RESPONSE,
};

struct head {
    const char *method; /* of a request; static */
    char *target;       /* of a request */
    int status;         /* of a response */
    struct http_headers headers;
    int64_t length; /* Content-Length, or HTTP_LENGTH_UNKNOWN */
    bool chunked, keep_alive;
    bool old; /* HTTP/1.0 */
};

/* `text` is one head, to its empty line. Whatever two parsers could frame differently is refused.
 * `head` starts zeroed, and needs head_clear even after a failure. */
bool head_parse(struct head *head, enum head_kind kind, const char *text, size_t size,
                struct error *err);
/* Reads and parses one, leaving what follows in the transport. Waits `first_ms` for its first byte
 * and `rest_ms` for all the others. */
bool head_read(struct head *head, enum head_kind kind, struct transport *transport,
               int64_t first_ms, int64_t rest_ms, struct error *err);
void head_clear(struct head *head);

#define auto_head auto_cleanup(head_clear)

/* Appends that line and Host. Neither `target` nor `host` can bring a line of its own with it. */
void head_write_request_line(struct evbuffer *out, const char *method, const char *target,
                             const char *host);
/* `status` has three digits. */
void head_write_status_line(struct evbuffer *out, int status);
/* Appends the fields and the empty line after them. */
void head_write_fields(struct evbuffer *out, const struct http_headers *headers);
const char *head_reason(int status);
