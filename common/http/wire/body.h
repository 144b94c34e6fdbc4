/* The body of an HTTP/1 message, in either direction. Reads and writes wait. */
#pragma once

#include "common/http/wire/chunked.h"
#include "common/http/wire/head.h"

enum body_framing {
    BODY_COUNTED,
    BODY_CHUNKED,
    BODY_UNTIL_CLOSE,
};

/* Zeroed is an empty body. */
struct body_reader {
    enum body_framing framing;
    uint64_t left; /* when counted */
    struct chunked chunked;
    bool closed;
};

/* For a message that may have a body. */
struct body_reader body_reader_for(const struct head *head, enum head_kind kind);
bool body_done(const struct body_reader *body);
/* The count, 0 at the end, or -1. A body that is cut short is ERROR_UNAVAILABLE. */
ssize_t body_read(struct body_reader *body, struct transport *transport, void *data, size_t size,
                  int64_t timeout_ms, struct error *err);
/* The same into an empty pipe, for a counted body on a plain transport. */
ssize_t body_read_into(struct body_reader *body, struct transport *transport, int pipe, size_t size,
                       int64_t timeout_ms, struct error *err);

/* Sends, as one write, what `head` holds and then `size` bytes of body. `head` is left empty. */
bool body_write(struct transport *transport, struct evbuffer *head, bool chunked, const void *data,
                size_t size, bool last, int64_t timeout_ms, struct error *err);

typedef ssize_t body_source(void *source, void *data, size_t size, struct error *err);

/* Everything that `read` gives, on the heap with a NUL after it, or NULL. `size` may be NULL. */
char *body_collect(body_source *read, void *source, size_t max_size, size_t *size,
                   struct error *err);
