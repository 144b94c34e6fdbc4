/* The server's side of HTTP/2, on nghttp2. One task reads the connection, one writes it, and each
 * stream's handler has its own. Only the first two make nghttp2 call back, and neither waits while
 * inside it. */
#pragma once

#include <event2/buffer.h>
#include <nghttp2/nghttp2.h>

#include "common/base/rate.h"
#include "common/http/engine/exchange.h"

enum {
    HTTP2_STREAMS_MAX = 1024,
    HTTP2_STREAM_WINDOW = 1 << 20,
    HTTP2_CONNECTION_WINDOW = 16 << 20,
    /* What nghttp2 keeps for a stream that is no longer ours but is still open. */
    HTTP2_STRAY_BYTES = 512,
};

struct http2 {
    struct http_connection *connection;
    nghttp2_session *session;
    LIST_HEAD(, http2_stream) streams;
    struct task_group handlers;
    struct task_signal has_output;
    bool closed;

    /* Unread bodies and strays, which count towards the server's memory. */
    size_t held;
    /* That has shrunk, or output has gone, so the reader may be able to go on. */
    struct task_signal relieved;
    bool writer_ended;

    int32_t head_id;
    int64_t head_deadline; /* TASK_FOREVER unless that stream's head is still coming */
    /* Frames that carry no request and no data are paid for by those sent, or else from a rate. */
    uint64_t chatter_earned;
    struct rate chatter;
    bool flooded;
};

/* Freed once it is closed and its handler has returned. One that is done with before nghttp2 has
 * closed it is left there as a stray: what more comes on it is dropped. Resetting it would be less
 * work, but some clients then lose the reply. */
struct http2_stream {
    struct http_exchange exchange;
    struct http2 *http2;
    int32_t id;
    LIST_ENTRY(http2_stream) link;
    bool open, handling;
    size_t head_size;
    struct error *refusal;
    struct task_signal changed;

    struct evbuffer *input;
    bool input_ended, reads_refused;

    /* The write in progress. The bytes stay the handler's, which waits until they are taken. */
    const char *output;
    size_t output_size;
    bool output_ends, output_ended;
};

struct http2_stream *http2_stream_new(struct http2 *http2, int32_t id);
/* NULL for a stray, and for one that is closed. */
struct http2_stream *http2_stream_find(const struct http2 *http2, int32_t id);
void http2_stream_add_field(struct http2_stream *stream, const char *name, size_t name_length,
                            const char *value, size_t value_length);
/* Its head is whole: starts the handler, or refuses it. It may be freed by this. */
void http2_stream_start(struct http2_stream *stream);
/* nghttp2 is done with it. It may be freed by this. */
void http2_stream_close(struct http2_stream *stream);

/* Changes `held`. */
void http2_hold(struct http2 *http2, size_t size);
void http2_let_go(struct http2 *http2, size_t size);
