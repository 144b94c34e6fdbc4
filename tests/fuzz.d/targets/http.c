/* HTTP and what is carried in it. A stream means the same however the network cuts it up: else
 * two of our programs could disagree about where a request ends. */
#include "tests/fuzz.d/targets/http.h"

#include <nghttp2/nghttp2.h>

#include "common/base/json.h"
#include "common/http/engine/exchange.h"
#include "common/http/url.h"
#include "common/http/wire/body.h"
#include "guest/agent/connect/connect.h"
#include "guest/agent/connect/proto_json.h"
#include "guest/agent/envd/gzip.h"
#include "guest/agent/envd/multipart.h"
#include "proto/envd_filesystem.pb-c.h"
#include "proto/envd_process.pb-c.h"
#include "proxy/request/address.h"

static void note_fields(const struct http_headers *headers, struct evbuffer *notes)
{
    for (size_t i = 0; i < headers->count; i++)
        require(!strpbrk(headers->fields[i].name, ": \r\n") &&
                !strpbrk(headers->fields[i].value, "\r\n"));
    head_write_fields(notes, headers);
}

struct visit {
    void (*speak)(struct http_connection *);
    http_handler *handler;
    struct transport *transport;
    struct evbuffer *notes;
};

static void serve(void *argument)
{
    static const struct http_limits limits = {.requests = 3};
    struct visit *visit = argument;
    struct http_server *server = http_server_new(visit->handler, visit->notes, &limits);
    http_connection_run(server, visit->transport, NULL, visit->speak);
    http_server_free(server);
}

/* Accepted means that the handler noted something. */
static bool visit(http_handler *handler, struct input input, size_t piece, struct evbuffer *notes)
{
    task_run(serve, &(struct visit){http1_speak, handler, input_transport(input, piece), notes});
    return evbuffer_get_length(notes) > 0;
}

bool post_to(http_handler *handler, struct input head, struct input body, size_t piece,
             struct evbuffer *notes)
{
    struct evbuffer *request = evbuffer_new();
    evbuffer_add_printf(request, "POST /");
    evbuffer_add(request, head.data, head.size);
    evbuffer_add_printf(request, "\r\nHost: h\r\nContent-Length: %zu\r\n\r\n", body.size);
    evbuffer_add(request, body.data, body.size);
    bool accepted = visit(handler, input_of(request), piece, notes);
    evbuffer_free(request);
    return accepted;
}

static bool echo(struct http_exchange *exchange, void *notes, struct error *err)
{
    const struct http_request *request = http_request(exchange);
    require(request->path[0] == '/' && !strpbrk(request->target, " \r\n"));
    if (text_equal(request->method, "DELETE")) {
        /* The server must then find the end of the body by itself. */
        evbuffer_add_printf(notes, "unread %s\n", request->target);
        http_stop_reading(exchange);
        return true;
    }
    if (text_equal(request->method, "PATCH")) {
        http_abort(exchange);
        return true;
    }
    size_t size;
    auto_free char *body = http_read_all(exchange, MIB, &size, err);
    if (!body)
        return false;
    require(request->length == HTTP_LENGTH_UNKNOWN || request->length == (int64_t)size);
    const char *query = http_query(exchange, "q");
    head_write_request_line(notes, request->method, request->target, request->host);
    note_fields(&request->headers, notes);
    evbuffer_add(notes, body, size);
    if (request->upgrade)
        return http_upgrade(exchange, err);
    if (!query)
        return http_reply(exchange, 200, "text/plain", body, size, err);
    http_begin(exchange, 200, HTTP_LENGTH_UNKNOWN);
    return http_write(exchange, query, strlen(query), err);
}

static bool read_requests(struct input input, size_t piece, struct evbuffer *notes)
{
    return visit(echo, input, piece, notes);
}

static bool run_request(struct input input)
{
    return same_in_pieces(read_requests, input);
}

#define CHUNKS                                                                                     \
    "Transfer-Encoding: chunked\r\n\r\n3;x=y\r\nabc\r\nA\r\n0123456789\r\n0\r\nT: u\r\n\r\n"

static void seed_request(void)
{
    seed_good("\3GET /a?q=%41+b&c HTTP/1.1\r\nHost: h\r\n\r\n"
              "POST / HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\nab"
              "HEAD http://h:1/ HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n");
    seed_good("\1PUT / HTTP/1.1\r\nHost: h\r\n" CHUNKS "GET /?q HTTP/1.0\r\n\r\n");
    seed_good("\7GET / HTTP/1.1\r\nHost: h\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nx");
    seed_good("\2DELETE / HTTP/1.1\r\nHost: h\r\nContent-Length: 4\r\n\r\nGET "
              "PATCH / HTTP/1.1\r\nHost: h\r\n\r\n");
    seed_bad("\7PUT / HTTP/1.1\r\nHost: h\r\nContent-Length: 2\r\n" CHUNKS);
}

/* How its streams interleave depends on the pieces, so only each request by itself is checked. */
static bool run_http2(struct input input)
{
    size_t piece = input_byte(&input) ?: SIZE_MAX;
    struct evbuffer *notes = evbuffer_new();
    task_run(serve, &(struct visit){http2_speak, echo, input_transport(input, piece), notes});
    bool accepted = evbuffer_get_length(notes) > 0;
    evbuffer_free(notes);
    return accepted;
}

static void add_frame(uint8_t type, uint8_t flags, uint8_t stream, const char *payload, size_t size)
{
    seed_add_value((uint8_t[]){0, 0, (uint8_t)size, type, flags, 0, 0, 0, stream});
    seed_add(payload, size);
}

#define FRAME(type, flags, stream, text)                                                           \
    add_frame(NGHTTP2_##type, flags, stream, text, sizeof(text) - 1)

static void seed_http2(void)
{
    const uint8_t more = NGHTTP2_FLAG_END_HEADERS, last = NGHTTP2_FLAG_END_STREAM;
    for (uint8_t piece = 0; piece < 2; piece++) {
        seed_add_value(piece);
        seed_add_literal(NGHTTP2_CLIENT_MAGIC);
        FRAME(SETTINGS, 0, 0, "");
        /* In HPACK, 0x82 is GET, 0x83 POST, 0x84 the path "/" and 0x87 https. */
        FRAME(HEADERS, more | last, 1, "\x82\x87\4\5/?q=a\1\1h\0\6cookie\1a\0\6cookie\1b");
        FRAME(HEADERS, more, 3, "\x83\x87\x84\1\1h\0\6expect\014100-continue\x0f\x0d\0012");
        FRAME(HEADERS, more, 5, "\x83\x87\x84\1\1h");
        FRAME(DATA, 0, 5, "cut");
        FRAME(DATA, last, 3, "ab");
        FRAME(RST_STREAM, 0, 5, "\0\0\0\x08");
        seed_end(true);
    }
    /* One more than the server takes at once. */
    seed_add_literal("\0" NGHTTP2_CLIENT_MAGIC);
    FRAME(SETTINGS, 0, 0, "");
    FRAME(HEADERS, more, 1, "\2\6DELETE\x87\x84\1\1h");
    FRAME(HEADERS, more, 3, "\2\5PATCH\x87\x84\1\1h");
    FRAME(HEADERS, more | last, 5, "\x82\x87\x84\0\4host\1h");
    FRAME(HEADERS, more | last, 7, "\x82\x87\x84\1\1h");
    seed_end(true);
}

static bool read_response(struct input input, size_t piece, struct evbuffer *notes)
{
    auto_transport struct transport *transport = input_transport(input, piece);
    auto_head struct head head = {0};
    struct error err;
    if (!head_read(&head, HEAD_RESPONSE, transport, TASK_FOREVER, TASK_FOREVER, &err))
        return false;
    head_write_status_line(notes, head.status);
    note_fields(&head.headers, notes);
    struct body_reader body = body_reader_for(&head, HEAD_RESPONSE);
    char data[100];
    ssize_t count;
    while ((count = body_read(&body, transport, data, sizeof(data), TASK_FOREVER, &err)) > 0)
        evbuffer_add(notes, data, (size_t)count);
    if (count < 0)
        evbuffer_drain(notes, evbuffer_get_length(notes));
    return count == 0;
}

static bool run_response(struct input input)
{
    return same_in_pieces(read_response, input);
}

static void seed_response(void)
{
    seed_good("\1HTTP/1.1 200 OK\r\n" CHUNKS);
    seed_good("\2HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\nA:\r\n\r\nab");
    seed_good("\3HTTP/1.0 200 OK\r\n\r\nto the end");
    seed_bad("\3HTTP/1.1 200 OK\r\nHost: a\r\nHost: b\r\n\r\n");
    seed_bad("\3GET / HTTP/1.1\r\n\r\n");
    /* More than the first read takes. */
    seed_add_literal("\xffHTTP/1.1 204 No Content\r\nA: ");
    for (int i = 0; i < 500; i++)
        seed_add_literal("0123456789");
    seed_good("\r\n\r\n");
}

/* A Connect handler has no context. */
static struct evbuffer *connect_notes;

static bool note_message(struct connect_call *call, const void *request, struct error *err)
{
    proto_json_write(connect_notes, request);
    return connect_send(call, request, err);
}

static bool note_and_wait(struct connect_call *call, const void *request, struct error *err)
{
    /* With a reply queued, the wait returns at once. */
    return note_message(call, request, err) &&
           connect_wait(call, &(struct task_signal){0}, request, err);
}

static bool note_stream(struct connect_call *call, const void *request, struct error *err)
{
    proto_json_write(connect_notes, request);
    for (;;) {
        auto_message void *next = NULL;
        if (!connect_receive(call, &next, err))
            return false;
        if (!next)
            return true;
        proto_json_write(connect_notes, next);
    }
}

static const struct connect_method methods[] = {
    {"SendInput", CONNECT_UNARY, note_message},
    {"Start", CONNECT_SERVER_STREAM, note_and_wait},
    {"StreamInput", CONNECT_CLIENT_STREAM, note_stream},
};

static bool call_method(struct http_exchange *exchange, void *notes, struct error *err)
{
    static const struct connect_service service = {&envd__process__descriptor, methods,
                                                   ARRAY_SIZE(methods)};
    connect_notes = notes;
    return connect_serve(exchange, &service, http_request(exchange)->path + 1, err);
}

/* The input is the end of a head and a body, parted by '|'. */
static bool read_call(struct input input, size_t piece, struct evbuffer *notes)
{
    struct input head = input_until(&input, '|');
    return post_to(call_method, head, input, piece, notes);
}

static bool run_connect(struct input input)
{
    return same_in_pieces(read_call, input);
}

#define CALL(method, type) "\5" method " HTTP/1.1\r\nContent-Type: application/" type

static void seed_connect(void)
{
    seed_good(CALL("SendInput", "json") "\r\nConnect-Timeout-Ms: 90000|{\"process\":{\"pid\":1}}");
    seed_good(CALL("SendInput", "proto") "\r\nContent-Encoding: identity|\x0a\2\x08\1");
    seed_good(CALL("Start", "connect+json") "\r\nKeepalive-Ping-Interval: 50|\0\0\0\0\2{}");
    seed_good(CALL("StreamInput", "connect+proto") "|\0\0\0\0\0\0\0\0\0\2\x0a\0");
    seed_bad(CALL("Start", "connect+json") "|\0\0\0\0\2{}\0\0\0\0\2{}");
}

static const ProtobufCMessageDescriptor *const json_types[] = {
    &envd__start_request__descriptor,  &envd__input_request__descriptor,
    &envd__signal_request__descriptor, &envd__event_reply__descriptor,
    &envd__entry__descriptor,          &envd__ended__descriptor,
};

/* Any binary message is written as valid JSON, and a JSON one survives being written and read. */
static bool run_json(struct input input)
{
    const ProtobufCMessageDescriptor *type =
        json_types[input_byte(&input) % ARRAY_SIZE(json_types)];
    struct error err;
    auto_message void *read = proto_json_read(type, (const char *)input.data, input.size, &err);
    auto_message void *unpacked = read ? NULL : message_unpack(type, input.data, input.size);
    if (!read && !unpacked)
        return false;
    struct evbuffer *first = evbuffer_new(), *second = evbuffer_new();
    proto_json_write(first, read ? read : unpacked);
    const char *text = (const char *)evbuffer_pullup(first, -1);
    auto_json json_t *parsed = json_loadb(text, evbuffer_get_length(first), 0, NULL);
    require(parsed);
    if (read) {
        auto_message void *again = proto_json_read(type, text, evbuffer_get_length(first), &err);
        require(again);
        proto_json_write(second, again);
        require(same_notes(first, second));
    }
    evbuffer_free(first);
    evbuffer_free(second);
    return true;
}

static void seed_json(void)
{
    seed_good("\0{\"process\":{\"cmd\":\"a\\u0022\xc3\xa9\\n\",\"args\":[\"\",\"b\"],\"envs\":"
              "{\"K\":\"v\"}},\"pty\":{\"size\":{\"cols\":80}},\"stdin\":false,\"tag\":null}");
    seed_good("\1{\"process\":{\"tag\":\"t\"},\"input\":{\"pty\":\"_-8\"}}");
    seed_good("\2{\"signal\":\"SIGNAL_SIGKILL\"}");
    seed_good("\2{\"signal\":9}");
    seed_good("\4{\"size\":\"5000000000\",\"mode\":420}");
    seed_good("\5{\"exit_code\":-1,\"exited\":true}");
    Envd__Timestamp time = ENVD__TIMESTAMP__INIT;
    Envd__Entry entry = ENVD__ENTRY__INIT;
    time.seconds = 1700000000;
    time.nanos = 5;
    entry.name = "\xff\t";
    entry.modified_time = &time;
    seed_add_literal("\4");
    seed_add_message(&entry);
    seed_end(true);
}

struct trickle {
    struct input input;
    size_t piece;
};

static ssize_t read_trickle(void *data, size_t size, void *context, struct error *err)
{
    (void)err;
    struct trickle *source = context;
    struct input front = input_cut(&source->input, MIN(size, source->piece));
    memcpy(data, front.data, front.size);
    return (ssize_t)front.size;
}

/* The input is a Content-Type, a NUL and a body. */
static bool read_form(struct input input, size_t piece, struct evbuffer *notes)
{
    auto_free char *type = input_text(input);
    input_cut(&input, strlen(type) + 1);
    struct error err;
    struct trickle source = {input, piece};
    struct multipart *form = multipart_new(type, read_trickle, &source, &err);
    if (!form)
        return false;
    const struct multipart_part *part;
    bool whole = true;
    while (whole && (whole = multipart_next(form, &part, &err)) && part) {
        evbuffer_add_printf(notes, "[%s|%s]", part->name ?: "", part->filename ?: "");
        char data[50];
        ssize_t count = 0;
        while (part->filename && (count = multipart_read(data, sizeof(data), form, &err)) > 0)
            evbuffer_add(notes, data, (size_t)count);
        whole = count == 0;
    }
    multipart_free(form);
    if (!whole)
        evbuffer_drain(notes, evbuffer_get_length(notes));
    return whole;
}

/* Sends back what the body inflates to. */
static bool echo_gzip(struct http_exchange *exchange, void *notes, struct error *err)
{
    struct gzip_reader *reader = gzip_reader_new(exchange);
    char data[1000];
    ssize_t count;
    while ((count = gzip_read(data, sizeof(data), reader, err)) > 0)
        evbuffer_add(notes, data, (size_t)count);
    gzip_reader_free(reader);
    if (count < 0) {
        require(err->code == ERROR_INVALID);
        evbuffer_drain(notes, evbuffer_get_length(notes));
        return false;
    }
    struct gzip_writer *writer = gzip_writer_new(exchange);
    struct input plain = input_of(notes);
    http_begin(exchange, 200, HTTP_LENGTH_UNKNOWN);
    require((plain.size == 0 || gzip_write(writer, plain.data, plain.size, err)) &&
            gzip_write(writer, NULL, 0, err));
    gzip_writer_free(writer);
    return true;
}

/* An upload is a form, or else it begins as gzip does. */
static bool read_upload(struct input input, size_t piece, struct evbuffer *notes)
{
    if (input.size > 0 && *input.data == 0x1f)
        return post_to(echo_gzip, input_literal(" HTTP/1.1"), input, piece, notes);
    return read_form(input, piece, notes);
}

static bool run_multipart(struct input input)
{
    return same_in_pieces(read_upload, input);
}

/* The letter a, in one stored block. */
#define GZIP                                                                                       \
    "\x1f\x8b\x08\0\0\0\0\0\0\3\1\1\0\xfe\xff"                                                     \
    "a"                                                                                            \
    "\x43\xbe\xb7\xe8\1\0\0\0"

static void seed_multipart(void)
{
    seed_good("\1" GZIP GZIP);
    seed_bad("\2" GZIP "\x1f");
    seed_good("\3multipart/form-data; a=\"b;c\"; boundary=\"b\"\0preamble\r\n--b\r\n"
              "Content-Disposition: form-data; name=file; filename=\"a\\\"%22.txt\"\r\n"
              "Content-Type: text/plain\r\n\r\none\r\n--c\r\n--b \r\n"
              "content-disposition: form-data; name=\"x\"\r\n\r\ntwo\r\n--b\r\n"
              "Content-Disposition: form-data; filename*=UTF-8''%c3%a9\r\n\r\n\r\n--b--\r\n");
}

/* Decoding undoes encoding. */
static bool run_url(struct input input)
{
    auto_free char *text = input_text(input);
    auto_free char *encoded = url_encode(text);
    auto_free char *decoded = url_decode(encoded, strlen(encoded), true);
    require(decoded && text_equal(decoded, text));
    auto_free char *value = url_query_get(text, "q");
    return value;
}

static void seed_url(void)
{
    seed_good("a=%zz&b&q=%41+b");
}

static bool note_address(struct http_exchange *exchange, void *notes, struct error *err)
{
    const struct http_request *request = http_request(exchange);
    struct address address;
    if (!address_of_request(request, &address, err))
        return false;
    const char *id = address.sandbox_id;
    require(address.port > 0 && !id[strspn(id, "abcdefghijklmnopqrstuvwxyz0123456789")]);
    require(address.prefix_length <= strlen(request->path));
    return evbuffer_add_printf(notes, "%s %u\n", id, address.port) > 0;
}

/* The proxy gets a plain id and a port from a request, or refuses it. */
static bool run_address(struct input input)
{
    struct evbuffer *notes = evbuffer_new();
    bool accepted = visit(note_address, input, SIZE_MAX, notes);
    evbuffer_free(notes);
    return accepted;
}

static void seed_address(void)
{
    seed_good("GET / HTTP/1.1\r\nHost: 80-abc.web.test\r\n\r\n");
    seed_good("GET /sandbox/abc/80/x HTTP/1.1\r\nHost: h\r\n\r\n");
    seed_good("GET / HTTP/1.1\r\nHost: h\r\nE2b-Sandbox-Id: abc\r\nE2b-Sandbox-Port: 80\r\n\r\n");
    seed_good("GET / HTTP/1.1\r\nHost: h\r\nX-Access-Token: abc_d\r\n\r\n");
}

#define HTTP(name) "common/http/" name ".c "
#define CONNECT(name) "guest/agent/connect/" name ".c "

const struct fuzz_target http_targets[] = {
    {"http-request", HTTP("engine/http1") HTTP("wire/head") HTTP("wire/chunked"), run_request,
     seed_request},
    {"http-response", HTTP("wire/head") HTTP("wire/chunked"), run_response, seed_response},
    {"http2", HTTP("engine/http2") HTTP("engine/http2_stream"), run_http2, seed_http2},
    {"proxy-address", "proxy/request/address.c", run_address, seed_address},
    {"url", HTTP("url"), run_url, seed_url},
    {"connect", CONNECT("connect"), run_connect, seed_connect},
    {"connect-json", CONNECT("proto_json_read") CONNECT("proto_json_write"), run_json, seed_json},
    {"multipart", "guest/agent/envd/multipart.c guest/agent/envd/gzip.c", run_multipart,
     seed_multipart},
    {0},
};
