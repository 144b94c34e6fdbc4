#include "common/http/engine/http2.h"

#include "common/base/alloc.h"

enum {
    READ_SIZE = 16 << 10,
    WRITE_BATCH = 64 << 10,
};

static struct http2_stream *stream_of(nghttp2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session, id);
}

static bool opens_request(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *argument)
{
    struct http2 *http2 = argument;
    int32_t id = frame->hd.stream_id;
    if (!opens_request(frame))
        return 0;
    /* A stream that was reset no longer counts for nghttp2, but its handler still costs. */
    if (http2->handlers.running >= HTTP2_STREAMS_MAX)
        return nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id, NGHTTP2_REFUSED_STREAM);
    return nghttp2_session_set_stream_user_data(session, id, http2_stream_new(http2, id));
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                     void *unused)
{
    (void)flags;
    (void)unused;
    struct http2_stream *stream = stream_of(session, frame->hd.stream_id);
    if (stream && opens_request(frame))
        http2_stream_add_field(stream, (const char *)name, name_length, (const char *)value,
                               value_length);
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *unused)
{
    (void)unused;
    struct http2_stream *stream = stream_of(session, frame->hd.stream_id);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) {
        stream->input_ended = true;
        task_signal_notify(&stream->changed);
    }
    if (opens_request(frame))
        http2_stream_start(stream);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t size, void *unused)
{
    (void)flags;
    (void)unused;
    struct http2_stream *stream = stream_of(session, id);
    if (!stream || !stream->handling)
        return nghttp2_session_consume(session, id, size) ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
    task_signal_notify(&stream->changed);
    return evbuffer_add(stream->input, data, size) ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *unused)
{
    (void)code;
    (void)unused;
    struct http2_stream *stream = stream_of(session, id);
    if (stream) {
        nghttp2_session_set_stream_user_data(session, id, NULL);
        http2_stream_close(stream);
    }
    return 0;
}

static bool open_session(struct http2 *http2)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, HTTP2_STREAMS_MAX},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, HTTP2_STREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HTTP_HEAD_MAX},
    };
    static nghttp2_session_callbacks *callbacks;
    static nghttp2_option *options;
    if (!callbacks) {
        if (nghttp2_session_callbacks_new(&callbacks) || nghttp2_option_new(&options))
            abort();
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_option_set_no_closed_streams(options, 1);
        /* Room for any head that HTTP/1 would pass, with nghttp2's overhead for each field. */
        nghttp2_option_set_max_send_header_block_length(options, 2 * (size_t)HTTP_HEAD_MAX);
    }
    return nghttp2_session_server_new2(&http2->session, callbacks, http2, options) == 0 &&
           nghttp2_submit_settings(http2->session, NGHTTP2_FLAG_NONE, settings,
                                   ARRAY_SIZE(settings)) == 0 &&
           nghttp2_session_set_local_window_size(http2->session, NGHTTP2_FLAG_NONE, 0,
                                                 HTTP2_CONNECTION_WINDOW) == 0;
}

/* Collects up to about a batch of frames. False if the session has failed. */
static bool gather_output(struct http2 *http2, struct evbuffer *batch)
{
    while (evbuffer_get_length(batch) < WRITE_BATCH) {
        const uint8_t *data;
        ssize_t size = nghttp2_session_mem_send(http2->session, &data);
        if (size <= 0)
            return size == 0;
        if (evbuffer_add(batch, data, (size_t)size) < 0)
            return false;
    }
    return true;
}

static bool send_batch(struct http_connection *connection, struct evbuffer *batch)
{
    while (evbuffer_get_length(batch) > 0) {
        struct iovec parts[16];
        int count = evbuffer_peek(batch, -1, NULL, parts, ARRAY_SIZE(parts));
        count = MIN(count, (int)ARRAY_SIZE(parts));
        size_t size = 0;
        for (int i = 0; i < count; i++)
            size += parts[i].iov_len;
        if (!transport_write_parts(connection->transport, parts, count,
                                   connection->server->limits.stall_timeout_ms, NULL))
            return false;
        evbuffer_drain(batch, size);
    }
    return true;
}

static void write_frames(void *argument)
{
    struct http2 *http2 = argument;
    struct evbuffer *batch = evbuffer_new();
    while (batch && gather_output(http2, batch)) {
        if (evbuffer_get_length(batch) > 0) {
            if (!send_batch(http2->connection, batch))
                break;
        } else if (http2->closed || (!nghttp2_session_want_read(http2->session) &&
                                     !nghttp2_session_want_write(http2->session))) {
            break;
        } else {
            task_signal_wait(&http2->has_output, TASK_FOREVER);
        }
    }
    if (batch)
        evbuffer_free(batch);
    transport_refuse_reads(http2->connection->transport, true);
}

static void read_frames(struct http2 *http2)
{
    struct http_connection *connection = http2->connection;
    auto_free uint8_t *buffer = xmalloc(READ_SIZE);
    for (;;) {
        struct error err = {0};
        ssize_t count = transport_read(connection->transport, buffer, READ_SIZE,
                                       connection->server->limits.idle_timeout_ms, &err);
        if (err.code == ERROR_TIMEOUT && http2->handlers.running)
            continue;
        if (err.code == ERROR_TIMEOUT) {
            nghttp2_session_terminate_session(http2->session, NGHTTP2_NO_ERROR);
            return;
        }
        if (count > 0)
            count = nghttp2_session_mem_recv(http2->session, buffer, (size_t)count);
        if (count <= 0) {
            transport_abort(connection->transport);
            return;
        }
        task_signal_notify(&http2->has_output);
    }
}

void http2_speak(struct http_connection *connection)
{
    struct http2 http2 = {.connection = connection};
    struct task_group writer = {0};
    if (open_session(&http2)) {
        task_group_start(&writer, write_frames, &http2);
        read_frames(&http2);
    }
    http2.closed = true;
    task_signal_notify(&http2.has_output);
    task_group_wait(&writer);
    while (!LIST_EMPTY(&http2.streams))
        http2_stream_close(LIST_FIRST(&http2.streams));
    task_group_wait(&http2.handlers);
    nghttp2_session_del(http2.session);
}
