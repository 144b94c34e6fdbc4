/* One HTTP/2 stream as an exchange. */
#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/http/engine/http2.h"

enum {
    FIELD_OVERHEAD = 32 /* what RFC 9113 adds to the size of each */
};

static struct http2_stream *stream_of(struct http_exchange *exchange)
{
    return container_of(exchange, struct http2_stream, exchange);
}

/* A stray has its connection in place of its stream. */
struct http2_stream *http2_stream_find(const struct http2 *http2, int32_t id)
{
    void *data = nghttp2_session_get_stream_user_data(http2->session, id);
    return data == http2 ? NULL : data;
}

static void leave_as_stray(struct http2_stream *stream)
{
    nghttp2_session_set_stream_user_data(stream->http2->session, stream->id, stream->http2);
    http2_hold(stream->http2, HTTP2_STRAY_BYTES);
    http2_stream_close(stream);
}

/* Waits for the other tasks to change the stream. */
static bool await_change(struct http2_stream *stream, int64_t deadline, struct error *err)
{
    if (!stream->open || stream->exchange.lost)
        return error_set(err, ERROR_CANCELLED, "the client has gone");
    return task_signal_wait(&stream->changed, deadline_left(deadline)) ||
           error_set(err, ERROR_TIMEOUT, "the client has stalled");
}

static int64_t stall_deadline(const struct http2_stream *stream)
{
    return deadline_after(stream->exchange.connection->server->limits.stall_timeout_ms);
}

static nghttp2_nv field(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

static ssize_t stream_read(struct http_exchange *exchange, void *data, size_t size,
                           struct error *err)
{
    struct http2_stream *stream = stream_of(exchange);
    struct http2 *http2 = stream->http2;
    if (exchange->expects_continue && !exchange->head_sent && stream->open) {
        nghttp2_nv status = field(":status", "100");
        nghttp2_submit_headers(http2->session, 0, stream->id, NULL, &status, 1, NULL);
        task_signal_notify(&http2->has_output);
    }
    exchange->expects_continue = false;
    for (int64_t deadline = stall_deadline(stream); !stream->reads_refused;) {
        int count = evbuffer_remove(stream->input, data, size);
        if (count > 0) {
            nghttp2_session_consume(http2->session, stream->id, (size_t)count);
            http2_let_go(http2, (size_t)count);
            task_signal_notify(&http2->has_output);
            return count;
        }
        if (stream->input_ended)
            return 0;
        struct error failure;
        if (!await_change(stream, deadline, &failure)) {
            exchange_blame(exchange, &failure);
            error_format(err, failure.code, "%s", failure.message);
            return -1;
        }
    }
    error_format(err, ERROR_CANCELLED, "reading was stopped");
    return -1;
}

static void stream_stop_reading(struct http_exchange *exchange)
{
    stream_of(exchange)->reads_refused = true;
    task_signal_notify(&stream_of(exchange)->changed);
}

static ssize_t provide_output(nghttp2_session *session, int32_t id, uint8_t *buffer, size_t room,
                              uint32_t *flags, nghttp2_data_source *source, void *http2)
{
    (void)session, (void)source;
    struct http2_stream *stream = http2_stream_find(http2, id);
    if (!stream || (stream->output_size == 0 && !stream->output_ends))
        return NGHTTP2_ERR_DEFERRED;
    size_t size = MIN(room, stream->output_size);
    if (size) {
        memcpy(buffer, stream->output, size);
        stream->output += size;
        stream->output_size -= size;
    }
    if (stream->output_size == 0 && stream->output_ends) {
        *flags |= NGHTTP2_DATA_FLAG_EOF;
        stream->output_ended = true;
    }
    task_signal_notify(&stream->changed);
    return (ssize_t)size;
}

static bool submit_head(struct http2_stream *stream, bool has_body)
{
    const struct http_headers *headers = &stream->exchange.reply;
    char status[8];
    text_format(status, sizeof(status), "%d", stream->exchange.status);
    auto_free nghttp2_nv *fields = xcalloc(headers->count + 1, sizeof(*fields));
    size_t count = 0;
    fields[count++] = field(":status", status);
    for (size_t i = 0; i < headers->count; i++)
        if (strcasecmp(headers->fields[i].name, "Connection") != 0)
            fields[count++] = field(headers->fields[i].name, headers->fields[i].value);
    nghttp2_data_provider provider = {.read_callback = provide_output};
    stream->exchange.head_sent = true;
    stream->output_ended = !has_body;
    return nghttp2_submit_response(stream->http2->session, stream->id, fields, count,
                                   has_body ? &provider : NULL) == 0;
}

static bool stream_write(struct http_exchange *exchange, const void *data, size_t size, bool last,
                         struct error *err)
{
    struct http2_stream *stream = stream_of(exchange);
    if (!stream->open)
        return error_set(err, ERROR_CANCELLED, "the client has gone");
    if (exchange->head_sent)
        nghttp2_session_resume_data(stream->http2->session, stream->id);
    else if (!submit_head(stream, size > 0 || !last))
        return error_set(err, ERROR_INTERNAL, "the reply's head cannot be sent");
    stream->output = data;
    stream->output_size = size;
    stream->output_ends = last;
    task_signal_notify(&stream->http2->has_output);
    while (stream->output_size > 0 || (last && !stream->output_ended)) {
        if (!await_change(stream, stall_deadline(stream), err)) {
            stream->output_size = 0;
            stream->output_ends = false;
            return false;
        }
    }
    return true;
}

static void stream_abort(struct http_exchange *exchange)
{
    struct http2_stream *stream = stream_of(exchange);
    if (stream->open && !exchange->lost)
        nghttp2_submit_rst_stream(stream->http2->session, 0, stream->id, NGHTTP2_INTERNAL_ERROR);
    task_signal_notify(&stream->http2->has_output);
    task_signal_notify(&stream->changed);
}

struct http2_stream *http2_stream_new(struct http2 *http2, int32_t id)
{
    static const struct exchange_ops ops = {.read = stream_read,
                                            .stop_reading = stream_stop_reading,
                                            .write = stream_write,
                                            .abort = stream_abort};
    struct http2_stream *stream = xnew(struct http2_stream);
    stream->exchange.ops = &ops;
    stream->exchange.connection = http2->connection;
    stream->http2 = http2;
    stream->id = id;
    stream->open = true;
    if (!(stream->input = evbuffer_new()))
        abort();
    LIST_INSERT_HEAD(&http2->streams, stream, link);
    return stream;
}

static void release(struct http2_stream *stream)
{
    if (stream->open || stream->handling)
        return;
    exchange_clear(&stream->exchange);
    evbuffer_free(stream->input);
    free(stream->refusal);
    free(stream);
}

/* HTTP/2 may split Cookie into many fields; handlers and HTTP/1 servers expect one. */
static bool add_cookie(struct http_headers *headers, const char *value)
{
    const char *earlier = http_headers_get(headers, "cookie");
    if (!earlier)
        return false;
    auto_free char *joined = xasprintf("%s; %s", earlier, value);
    http_headers_set(headers, "cookie", joined);
    return true;
}

/* nghttp2 ends names and values with a NUL, and has checked the pseudo-fields. */
static bool add_field(struct http2_stream *stream, const char *name, size_t name_length,
                      const char *value, size_t value_length, struct error *err)
{
    struct http_exchange *exchange = &stream->exchange;
    struct http_request *request = &exchange->request;
    size_t size = name_length + value_length + FIELD_OVERHEAD;
    stream->head_size += size;
    if (stream->head_size > HTTP_HEAD_MAX)
        return error_set(err, ERROR_TOO_LARGE, "the head is over %d bytes", HTTP_HEAD_MAX);
    if (!http_reserve(exchange, size * ROOM_HEAD_COPIES, err))
        return false;
    if (text_equal(name, ":method"))
        request->method = exchange_keep(exchange, xstrdup(value));
    else if (text_equal(name, ":path"))
        request->target = exchange_keep(exchange, xstrdup(value));
    else if (text_equal(name, ":authority"))
        request->host = exchange_keep(exchange, xstrdup(value));
    else if (name[0] != ':' &&
             !(text_equal(name, "cookie") && add_cookie(&request->headers, value)))
        return http_headers_receive(&request->headers, name, name_length, value, value_length, err);
    return true;
}

void http2_stream_add_field(struct http2_stream *stream, const char *name, size_t name_length,
                            const char *value, size_t value_length)
{
    struct error err;
    if (!stream->refusal && !add_field(stream, name, name_length, value, value_length, &err))
        stream->refusal = xmemdup(&err, sizeof(err));
}

static void handle(void *argument)
{
    struct http2_stream *stream = argument;
    if (stream->open)
        exchange_run(&stream->exchange, stream->refusal);
    size_t unread = evbuffer_get_length(stream->input);
    evbuffer_drain(stream->input, unread);
    nghttp2_session_consume(stream->http2->session, stream->id, unread);
    http2_let_go(stream->http2, unread);
    task_signal_notify(&stream->http2->has_output);
    stream->handling = false;
    if (stream->open)
        leave_as_stray(stream);
    else
        release(stream);
}

static ssize_t provide_text(nghttp2_session *session, int32_t id, uint8_t *buffer, size_t room,
                            uint32_t *flags, nghttp2_data_source *source, void *unused)
{
    (void)session, (void)id, (void)unused;
    char *text = source->ptr;
    size_t size = strnlen(text, room);
    memcpy(buffer, text, size);
    source->ptr = text + size;
    if (!text[size])
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)size;
}

/* With no task, which a client that takes no data could keep waiting. */
static void refuse(struct http2_stream *stream, const struct room_refusal *refusal)
{
    nghttp2_session *session = stream->http2->session;
    const char *method = stream->exchange.request.method;
    nghttp2_nv fields[] = {field(":status", "503"), field("retry-after", "1"),
                           field("content-type", "application/json")};
    nghttp2_data_provider body = {{.ptr = (char *)refusal->json}, provide_text};
    nghttp2_submit_response(session, stream->id, fields, ARRAY_SIZE(fields),
                            method && text_equal(method, "HEAD") ? NULL : &body);
    leave_as_stray(stream);
}

static const struct room_refusal *admit(struct http2_stream *stream)
{
    /* A stream that was reset no longer counts for nghttp2, but its handler still costs. */
    if (stream->http2->handlers.running >= HTTP2_STREAMS_MAX)
        return &room_no_requests;
    if (stream->refusal && stream->refusal->code == ERROR_UNAVAILABLE)
        return &room_no_memory;
    return room_admit(&stream->exchange);
}

void http2_stream_start(struct http2_stream *stream)
{
    const struct room_refusal *refusal = admit(stream);
    if (refusal) {
        refuse(stream, refusal);
        return;
    }
    struct http_request *request = &stream->exchange.request;
    const char *length = http_headers_get(&request->headers, "content-length");
    if (!request->host)
        request->host = http_headers_get(&request->headers, "host");
    /* nghttp2 holds the stream to its Content-Length. */
    if (!length || !text_to_int(length, 0, INT64_MAX, &request->length))
        request->length = stream->input_ended ? 0 : HTTP_LENGTH_UNKNOWN;
    stream->handling = true;
    task_group_start(&stream->http2->handlers, handle, stream);
}

void http2_stream_close(struct http2_stream *stream)
{
    LIST_REMOVE(stream, link);
    stream->open = false;
    if (!stream->output_ended)
        exchange_lost(&stream->exchange);
    task_signal_notify(&stream->changed);
    release(stream);
}
