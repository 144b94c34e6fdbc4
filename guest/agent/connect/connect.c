#include "guest/agent/connect/connect.h"

#include <arpa/inet.h>
#include <inttypes.h>

#include "common/base/alloc.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "guest/agent/connect/proto_json.h"
#include "proto/envd_types.pb-c.h"

#define TIMEOUT_MS_MAX INT64_C(9999999999) /* ten digits, says the protocol */

enum {
    ENVELOPE_SIZE = 5,
    ENVELOPE_END = 0x02,
    QUEUE_MAX = 64 << 10,
    KEEPALIVE_SECONDS_MAX = 86400,
};

static const struct codec {
    const char *content_type;
    bool enveloped, binary;
} codecs[] = {
    {"application/json", false, false},
    {"application/proto", false, true},
    {"application/connect+json", true, false},
    {"application/connect+proto", true, true},
};

/* Never "unavailable", which the SDKs take to mean that the sandbox is gone. */
static const struct failure {
    const char *name;
    int status;
} failures[ERROR_CODE_COUNT] = {
    [ERROR_INTERNAL] = {"internal", 500},
    [ERROR_INVALID] = {"invalid_argument", 400},
    [ERROR_TOO_LARGE] = {"invalid_argument", 400},
    [ERROR_UNAUTHENTICATED] = {"unauthenticated", 401},
    [ERROR_FORBIDDEN] = {"permission_denied", 403},
    [ERROR_NOT_FOUND] = {"not_found", 404},
    [ERROR_EXISTS] = {"already_exists", 409},
    [ERROR_CONFLICT] = {"failed_precondition", 400},
    [ERROR_QUOTA] = {"resource_exhausted", 429},
    [ERROR_UNAVAILABLE] = {"resource_exhausted", 429},
    [ERROR_UNSUPPORTED] = {"unimplemented", 501},
    [ERROR_TIMEOUT] = {"deadline_exceeded", 504},
    [ERROR_CANCELLED] = {"canceled", 499},
};

struct connect_call {
    struct http_exchange *exchange;
    const struct codec *codec;
    const ProtobufCMessageDescriptor *input;
    struct evbuffer *queue, *draft;
    bool replied;
    int64_t timeout_ms, deadline, keepalive_ms, keepalive_due;
    struct task_signal *awaited;
};

struct http_exchange *connect_exchange(const struct connect_call *call)
{
    return call->exchange;
}

int64_t connect_timeout_ms(const struct connect_call *call)
{
    return call->timeout_ms;
}

static void *decode(const struct connect_call *call, const char *data, size_t size,
                    struct error *err)
{
    if (!call->codec->binary)
        return proto_json_read(call->input, data, size, err);
    void *message = message_unpack(call->input, data, size);
    if (!message)
        error_format(err, ERROR_INVALID, "the request is not a valid protobuf message");
    return message;
}

/* Returns less than `size` only at the end of the body. */
static ssize_t read_fully(struct http_exchange *exchange, void *data, size_t size,
                          struct error *err)
{
    size_t done = 0;
    for (ssize_t count = 1; done < size && count > 0; done += (size_t)count)
        if ((count = http_read(exchange, (char *)data + done, size - done, err)) < 0)
            return -1;
    return (ssize_t)done;
}

bool connect_receive(struct connect_call *call, void **message, struct error *err)
{
    uint8_t envelope[ENVELOPE_SIZE] = {0};
    uint32_t size;
    *message = NULL;
    ssize_t count = read_fully(call->exchange, envelope, sizeof(envelope), err);
    if (count <= 0)
        return count == 0;
    memcpy(&size, envelope + 1, sizeof(size));
    size = ntohl(size);
    if (count < ENVELOPE_SIZE || envelope[0] != 0)
        return error_set(err, ERROR_INVALID, "a message's envelope is cut short or has flags set");
    if (size > CONNECT_MESSAGE_MAX)
        return error_set(err, ERROR_TOO_LARGE, "a message is larger than %d bytes",
                         CONNECT_MESSAGE_MAX);

    auto_free char *data = xmalloc((size_t)size + 1);
    count = read_fully(call->exchange, data, size, err);
    if (count >= 0 && count < size)
        return error_set(err, ERROR_INVALID, "a message is cut short");
    return count >= 0 && (*message = decode(call, data, size, err));
}

static void *read_request(struct connect_call *call, enum connect_kind kind, struct error *err)
{
    if (kind == CONNECT_UNARY) {
        size_t size;
        auto_free char *body = http_read_all(call->exchange, CONNECT_MESSAGE_MAX, &size, err);
        return body ? decode(call, body, size, err) : NULL;
    }
    auto_message void *first = NULL;
    auto_message void *second = NULL;
    if (!connect_receive(call, &first, err) ||
        (kind == CONNECT_SERVER_STREAM && !connect_receive(call, &second, err)))
        return NULL;
    if (first && !second)
        return take_pointer(&first);
    error_format(err, ERROR_INVALID, "the request has %s", first ? "two messages" : "no message");
    return NULL;
}

static void queue_draft(struct connect_call *call, uint8_t flags)
{
    uint32_t size = htonl((uint32_t)evbuffer_get_length(call->draft));
    if (call->codec->enveloped) {
        evbuffer_add(call->queue, &flags, 1);
        evbuffer_add(call->queue, &size, sizeof(size));
    }
    evbuffer_add_buffer(call->queue, call->draft);
}

static bool flush(struct connect_call *call, struct error *err)
{
    size_t size = evbuffer_get_length(call->queue);
    bool sent = http_write(call->exchange, evbuffer_pullup(call->queue, -1), size, err);
    evbuffer_drain(call->queue, size);
    call->keepalive_due = deadline_after(call->keepalive_ms);
    return sent;
}

static bool in_time(const struct connect_call *call, struct error *err)
{
    return deadline_left(call->deadline) != 0 ||
           error_set(err, ERROR_TIMEOUT, "the time-out of %" PRId64 " ms has passed",
                     call->timeout_ms);
}

bool connect_send(struct connect_call *call, const void *message, struct error *err)
{
    if (call->codec->binary) {
        size_t size;
        auto_free uint8_t *packed = message_pack(message, &size);
        evbuffer_add(call->draft, packed, size);
    } else {
        proto_json_write(call->draft, message);
    }
    queue_draft(call, 0);
    call->replied = true;
    if (!call->codec->enveloped || evbuffer_get_length(call->queue) < QUEUE_MAX)
        return true;
    return flush(call, err) && in_time(call, err);
}

static void wake(void *argument)
{
    const struct connect_call *call = argument;
    if (call->awaited)
        task_signal_notify(call->awaited);
}

bool connect_wait(struct connect_call *call, struct task_signal *signal, const void *keepalive,
                  struct error *err)
{
    if (http_disconnected(call->exchange))
        return error_set(err, ERROR_CANCELLED, "the client has gone");
    if (!in_time(call, err))
        return false;
    if (evbuffer_get_length(call->queue) > 0)
        return flush(call, err);
    if (deadline_left(call->keepalive_due) == 0)
        return connect_send(call, keepalive, err);

    call->awaited = signal;
    task_signal_wait(signal, deadline_left(call->deadline == TASK_FOREVER
                                               ? call->keepalive_due
                                               : MIN(call->deadline, call->keepalive_due)));
    call->awaited = NULL;
    return true;
}

static bool read_options(struct connect_call *call, struct error *err)
{
    const char *timeout = http_header(call->exchange, "Connect-Timeout-Ms");
    const char *interval = http_header(call->exchange, "Keepalive-Ping-Interval");
    const char *encoding = http_header(
        call->exchange, call->codec->enveloped ? "Connect-Content-Encoding" : "Content-Encoding");
    if (encoding && !text_equal(encoding, "identity"))
        return error_set(err, ERROR_UNSUPPORTED, "calls cannot be compressed with %s", encoding);
    if (timeout && !text_to_int(timeout, 0, TIMEOUT_MS_MAX, &call->timeout_ms))
        return error_set(err, ERROR_INVALID, "Connect-Timeout-Ms cannot be '%s'", timeout);

    int64_t seconds;
    bool chosen = interval && text_to_int(interval, 1, KEEPALIVE_SECONDS_MAX, &seconds);
    call->keepalive_ms = chosen ? seconds * 1000 : CONNECT_KEEPALIVE_DEFAULT_MS;
    call->keepalive_due = deadline_after(call->keepalive_ms);
    call->deadline = deadline_after(call->timeout_ms > 0 ? call->timeout_ms : TASK_FOREVER);
    return true;
}

static bool run(struct connect_call *call, const struct connect_method *method, struct error *err)
{
    if (!read_options(call, err))
        return false;
    auto_message void *request = read_request(call, method->kind, err);
    if (!request)
        return false;
    if (method->kind == CONNECT_SERVER_STREAM) {
        http_begin(call->exchange, 200, HTTP_LENGTH_UNKNOWN);
        http_on_disconnect(call->exchange, wake, call);
    }
    bool handled = method->handle(call, request, err);
    http_on_disconnect(call->exchange, NULL, NULL);
    return handled &&
           (call->replied || connect_send(call, &(Envd__Nothing)ENVD__NOTHING__INIT, err));
}

static const struct failure *failure_of(const struct error *cause)
{
    return &failures[failures[cause->code].name ? cause->code : ERROR_INTERNAL];
}

static json_t *describe(const struct error *cause)
{
    return json_pack("{s:s,s:o}", "code", failure_of(cause)->name, "message",
                     json_text(cause->message));
}

static bool refuse(struct http_exchange *exchange, const struct error *cause, struct error *err)
{
    auto_json json_t *body = describe(cause);
    return http_reply_json(exchange, failure_of(cause)->status, body, err);
}

/* `cause` is NULL after a success. */
static bool finish(struct connect_call *call, const struct error *cause, struct error *err)
{
    if (call->codec->enveloped) {
        auto_json json_t *end =
            cause ? json_pack("{s:o}", "error", describe(cause)) : json_object();
        auto_free char *text = json_dumps(end, JSON_COMPACT);
        evbuffer_add(call->draft, text, strlen(text));
        queue_draft(call, ENVELOPE_END);
    } else if (cause) {
        return refuse(call->exchange, cause, err);
    }
    if (http_status(call->exchange) == 0)
        http_begin(call->exchange, 200, (int64_t)evbuffer_get_length(call->queue));
    return flush(call, err);
}

static const struct codec *find_codec(const char *content_type, bool enveloped)
{
    size_t length = content_type ? strcspn(content_type, "; ") : 0;
    for (size_t i = 0; content_type && i < ARRAY_SIZE(codecs); i++)
        if (codecs[i].enveloped == enveloped && strlen(codecs[i].content_type) == length &&
            strncasecmp(codecs[i].content_type, content_type, length) == 0)
            return &codecs[i];
    return NULL;
}

bool connect_serve(struct http_exchange *exchange, const struct connect_service *service,
                   const char *name, struct error *err)
{
    struct error cause = {0};
    const struct connect_method *method = NULL;
    for (size_t i = 0; i < service->method_count; i++)
        if (text_equal(service->methods[i].name, name))
            method = &service->methods[i];
    if (!method) {
        error_format(&cause, ERROR_UNSUPPORTED, "this sandbox's agent has no method %s", name);
        return refuse(exchange, &cause, err);
    }
    bool enveloped = method->kind != CONNECT_UNARY;
    const struct codec *codec = find_codec(http_header(exchange, "Content-Type"), enveloped);
    if (!codec)
        return http_reply_error(exchange, 415,
                                enveloped ? "use application/connect+json or +proto"
                                          : "use application/json or application/proto",
                                err);

    struct connect_call call = {
        .exchange = exchange,
        .codec = codec,
        .input = protobuf_c_service_descriptor_get_method_by_name(service->descriptor, name)->input,
        .queue = evbuffer_new(),
        .draft = evbuffer_new(),
    };
    http_set_header(exchange, "Content-Type", codec->content_type);
    bool finished = finish(&call, run(&call, method, &cause) ? NULL : &cause, err);
    evbuffer_free(call.queue);
    evbuffer_free(call.draft);
    return finished;
}
