#include "common/http/engine/http2.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/loop/fiber.h"

enum {
    READ_SIZE = 16 << 10,
    WRITE_BATCH = 64 << 10,
    /* Enough to cancel every stream at once. */
    CHATTER_A_SECOND = 2 * HTTP2_STREAMS_MAX,
    /* A frame may be answered with two window updates and a ping. */
    CHATTER_A_FRAME = 3,
    /* With more frames than this waiting to be sent, none is read. */
    UNSENT_FRAMES_MAX = 128,
    /* The same with more than this held, while the server has no memory left. */
    HELD_OWN_BYTES = 64 << 10,
    HELD_RETRY_MS = 100,
    FAREWELL_MS = 1000,
};

void http2_hold(struct http2 *http2, size_t size)
{
    http2->held += size;
    http2->connection->server->room.bytes += size;
}

void http2_let_go(struct http2 *http2, size_t size)
{
    http2->held -= size;
    http2->connection->server->room.bytes -= size;
    task_signal_notify(&http2->relieved);
}

static void count_chatter(struct http2 *http2)
{
    if (http2->chatter_earned > 0)
        http2->chatter_earned--;
    else if (!rate_take(&http2->chatter, CHATTER_A_SECOND, clock_monotonic_ns() / time_scale()))
        http2->flooded = true;
}

static int on_begin_frame(nghttp2_session *session, const nghttp2_frame_hd *head, void *argument)
{
    (void)session;
    struct http2 *http2 = argument;
    bool has_data =
        head->type == NGHTTP2_DATA && (head->length > 0 || head->flags & NGHTTP2_FLAG_END_STREAM);
    if (!has_data && head->type != NGHTTP2_HEADERS)
        count_chatter(http2);
    return http2->flooded ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_sent(nghttp2_session *session, const nghttp2_frame *frame, void *argument)
{
    (void)session;
    struct http2 *http2 = argument;
    if (frame->hd.type == NGHTTP2_DATA || frame->hd.type == NGHTTP2_HEADERS)
        http2->chatter_earned += CHATTER_A_FRAME;
    /* A client can have its streams reset by breaking the rules on them. */
    else if (frame->hd.type == NGHTTP2_RST_STREAM)
        count_chatter(http2);
    return 0;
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
    http2->head_id = id;
    http2->head_deadline = deadline_after(http2->connection->server->limits.head_timeout_ms);
    return nghttp2_session_set_stream_user_data(session, id, http2_stream_new(http2, id));
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                     void *argument)
{
    (void)session, (void)flags;
    struct http2 *http2 = argument;
    struct http2_stream *stream = http2_stream_find(http2, frame->hd.stream_id);
    if (stream && opens_request(frame))
        http2_stream_add_field(stream, (const char *)name, name_length, (const char *)value,
                               value_length);
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *argument)
{
    (void)session;
    struct http2 *http2 = argument;
    struct http2_stream *stream = http2_stream_find(http2, frame->hd.stream_id);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) {
        stream->input_ended = true;
        task_signal_notify(&stream->changed);
    }
    if (opens_request(frame)) {
        http2->head_deadline = TASK_FOREVER;
        http2_stream_start(stream);
    }
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t size, void *argument)
{
    (void)flags;
    struct http2 *http2 = argument;
    struct http2_stream *stream = http2_stream_find(http2, id);
    if (!stream || !stream->handling)
        return nghttp2_session_consume(session, id, size) ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
    task_signal_notify(&stream->changed);
    if (evbuffer_add(stream->input, data, size) < 0)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    http2_hold(http2, size);
    return 0;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *argument)
{
    (void)code;
    struct http2 *http2 = argument;
    struct http2_stream *stream = http2_stream_find(http2, id);
    /* nghttp2 has refused a head that had begun. */
    if (stream && !stream->handling && id == http2->head_id)
        http2->head_deadline = TASK_FOREVER;
    if (stream)
        http2_stream_close(stream);
    else if (nghttp2_session_get_stream_user_data(session, id))
        http2_let_go(http2, HTTP2_STRAY_BYTES);
    nghttp2_session_set_stream_user_data(session, id, NULL);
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
        nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_sent);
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
        task_signal_notify(&http2->relieved);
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
    http2->writer_ended = true;
    task_signal_notify(&http2->relieved);
    transport_refuse_reads(http2->connection->transport, true);
}

static bool holds_too_much(const struct http2 *http2)
{
    const struct http_server *server = http2->connection->server;
    return http2->held > HELD_OWN_BYTES && server->room.bytes > server->limits.memory &&
           !http2->connection->transport->aborted;
}

/* Holds the client back through TCP, since a window cannot be taken back. False if its handlers
 * take nothing meanwhile: they may be waiting for a frame that is not being read. */
static bool await_room(struct http2 *http2)
{
    int64_t patience_ms = http2->connection->server->limits.head_timeout_ms;
    for (int64_t deadline = deadline_after(patience_ms);
         !http2->writer_ended && holds_too_much(http2);) {
        size_t held = http2->held;
        if (deadline_left(deadline) == 0)
            return false;
        task_signal_wait(&http2->relieved, HELD_RETRY_MS);
        if (http2->held < held)
            deadline = deadline_after(patience_ms);
    }
    while (!http2->writer_ended &&
           nghttp2_session_get_outbound_queue_size(http2->session) > UNSENT_FRAMES_MAX)
        task_signal_wait(&http2->relieved, TASK_FOREVER);
    return true;
}

/* Returns the code to part with, or -1 if the connection is of no more use. */
static int read_frames(struct http2 *http2)
{
    struct http_connection *connection = http2->connection;
    auto_free uint8_t *buffer = xmalloc(READ_SIZE);
    while (!http2->flooded && await_room(http2)) {
        struct error err = {0};
        bool in_head = http2->head_deadline != TASK_FOREVER;
        ssize_t count = transport_read(connection->transport, buffer, READ_SIZE,
                                       in_head ? deadline_left(http2->head_deadline)
                                               : connection->server->limits.idle_timeout_ms,
                                       &err);
        if (err.code == ERROR_TIMEOUT && (in_head || !http2->handlers.running))
            return in_head ? NGHTTP2_ENHANCE_YOUR_CALM : NGHTTP2_NO_ERROR;
        if (err.code == ERROR_TIMEOUT)
            continue;
        if (count <= 0)
            return -1;
        count = nghttp2_session_mem_recv(http2->session, buffer, (size_t)count);
        if (count < 0 && count != NGHTTP2_ERR_FLOODED && !http2->flooded)
            return -1;
        if (count < 0)
            break;
        task_signal_notify(&http2->has_output);
    }
    return NGHTTP2_ENHANCE_YOUR_CALM;
}

void http2_speak(struct http_connection *connection)
{
    struct http2 http2 = {.connection = connection, .head_deadline = TASK_FOREVER};
    struct task_group writer = {0};
    int farewell = -1;
    if (fiber_room() > 0 && open_session(&http2)) {
        task_group_start(&writer, write_frames, &http2);
        farewell = read_frames(&http2);
    }
    http2.closed = true;
    task_signal_notify(&http2.has_output);
    if (farewell >= 0 && writer.running) {
        nghttp2_session_terminate_session(http2.session, (uint32_t)farewell);
        task_signal_wait(&writer.done, FAREWELL_MS * time_scale());
    }
    if (farewell < 0 || writer.running)
        transport_abort(connection->transport);
    task_group_wait(&writer);
    while (!LIST_EMPTY(&http2.streams))
        http2_stream_close(LIST_FIRST(&http2.streams));
    task_group_wait(&http2.handlers);
    http2_let_go(&http2, http2.held);
    nghttp2_session_del(http2.session);
}
