#include <criterion/criterion.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/http/forward.h"
#include "common/http/router.h"

enum {
    PATIENCE_MS = 60000,
    LARGE = 3 << 20,
};

static struct task_group connections;
static struct task_signal changed;
static bool waiting, client_left;

static bool echo(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    char buffer[5000];
    ssize_t count;
    http_begin(exchange, 200, http_request(exchange)->length);
    while ((count = http_read(exchange, buffer, sizeof(buffer), err)) > 0)
        if (!http_write(exchange, buffer, (size_t)count, err))
            return false;
    return count == 0;
}

static bool name(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    const char *text = http_param(exchange, "name");
    return http_reply(exchange, 200, "text/plain", text, strlen(text), err);
}

static bool small(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    auto_free char *body = http_read_all(exchange, 4, NULL, err);
    return body != NULL;
}

static bool break_off(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    http_begin(exchange, 200, HTTP_LENGTH_UNKNOWN);
    return http_write(exchange, "part", 4, err) && error_set(err, ERROR_INTERNAL, "no more");
}

static void note_departure(void *unused)
{
    (void)unused;
    client_left = true;
    task_signal_notify(&changed);
}

static bool await_departure(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    (void)err;
    http_on_disconnect(exchange, note_departure, NULL);
    waiting = true;
    task_signal_notify(&changed);
    while (!client_left)
        cr_assert(task_signal_wait(&changed, PATIENCE_MS));
    return true;
}

static bool greet_raw(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    char bytes[3];
    struct transport *raw = http_upgrade(exchange, err);
    return raw && transport_read(raw, bytes, 3, PATIENCE_MS, err) == 3 &&
           transport_write(raw, bytes, 3, PATIENCE_MS, err);
}

static bool origin(struct http_exchange *exchange, void *context, struct error *err)
{
    static const struct http_route routes[] = {
        {"POST", "/echo", echo},           {"GET", "/names/{name}", name},
        {"POST", "/small", small},         {"GET", "/broken", break_off},
        {"GET", "/wait", await_departure}, {"GET", "/raw", greet_raw},
    };
    return http_dispatch(exchange, routes, ARRAY_SIZE(routes), context, err);
}

struct accepted {
    http_handler *handler;
    int fd;
};

static void serve(void *argument)
{
    auto_free struct accepted *accepted = argument;
    struct http_server *server = http_server_new(accepted->handler, NULL, NULL);
    http_server_serve(server, transport_new(accepted->fd), NULL);
    http_server_free(server);
}

static struct transport *dial(http_handler *handler)
{
    int ends[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    task_group_start(&connections, serve,
                     xmemdup(&(struct accepted){handler, ends[0]}, sizeof(struct accepted)));
    return transport_new(ends[1]);
}

static bool proxy(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    auto_http_client struct http_client *upstream = http_client_new(dial(origin), PATIENCE_MS);
    auto_headers struct http_headers headers = {0};
    http_headers_pass_on(&headers, &http_request(exchange)->headers);
    struct http_forward forward = {
        .host = "origin", .target = http_request(exchange)->target, .headers = &headers};
    return http_forward(exchange, upstream, &forward, err);
}

static void (*scenario)(struct transport *);

/* Each scenario must hold for the server itself, and through a proxy. */
static void run_both_ways(void *unused)
{
    (void)unused;
    http_handler *const handlers[] = {origin, proxy};
    for (size_t i = 0; i < ARRAY_SIZE(handlers); i++) {
        waiting = client_left = false;
        struct transport *transport = dial(handlers[i]);
        scenario(transport);
        transport_free(transport);
        task_group_wait(&connections);
    }
}

#define Scenario(title)                                                                            \
    static void title(struct transport *transport);                                                \
    Test(http_server, title)                                                                       \
    {                                                                                              \
        scenario = title;                                                                          \
        task_run(run_both_ways, NULL);                                                             \
    }                                                                                              \
    static void title(struct transport *transport)

static void say(struct transport *transport, const char *text)
{
    cr_assert(transport_write(transport, text, strlen(text), PATIENCE_MS, NULL));
}

/* Reads up to and including `text`. */
static void expect(struct transport *transport, const char *text)
{
    char seen[4096] = "";
    for (size_t size = 0; !text_ends_with(seen, text); size++)
        cr_assert(size < sizeof(seen) - 1 &&
                      transport_read(transport, seen + size, 1, PATIENCE_MS, NULL) == 1,
                  "no '%s' in '%s'", text, seen);
}

static void expect_end(struct transport *transport)
{
    char byte;
    cr_assert_eq(transport_read(transport, &byte, 1, PATIENCE_MS, NULL), 0);
}

Scenario(pipelined_requests_are_answered_in_order)
{
    say(transport, "GET /names/a%2Fb HTTP/1.1\r\n\r\nHEAD /names/xyz HTTP/1.1\r\n\r\n"
                   "PUT /echo HTTP/1.1\r\nContent-Length: 2\r\n\r\nhiGET /none HTTP/1.1\r\n\r\n");
    expect(transport, "\r\n\r\na/b");
    expect(transport, "Content-Length: 3\r\n\r\nHTTP/1.1 405");
    expect(transport, "Allow: POST");
    expect(transport, "{\"code\":404,");
}

Scenario(a_reply_streams_while_the_request_is_open)
{
    say(transport, "POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n");
    expect(transport, "3\r\none\r\n");
    say(transport, "3\r\ntwo\r\n0\r\n\r\n");
    expect(transport, "3\r\ntwo\r\n0\r\n\r\n");
}

Scenario(a_body_is_invited_when_the_client_asks)
{
    say(transport, "POST /small HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
    expect(transport, "HTTP/1.1 100 Continue\r\n\r\n");
    say(transport, "hi");
    expect(transport, "HTTP/1.1 204");
}

Scenario(a_refusal_does_not_wait_for_the_body)
{
    say(transport, "POST /small HTTP/1.1\r\nContent-Length: 9000000\r\n\r\nstart");
    expect(transport, "HTTP/1.1 413");
    expect(transport, "over the limit of 4 bytes\"}");
    expect_end(transport);
}

Scenario(a_failed_stream_does_not_look_complete)
{
    say(transport, "GET /broken HTTP/1.1\r\n\r\n");
    expect(transport, "4\r\npart\r\n");
    expect_end(transport);
}

Scenario(an_old_client_gets_no_chunks)
{
    say(transport, "GET /broken HTTP/1.0\r\n\r\n");
    expect(transport, "Connection: close\r\n\r\npart");
}

Scenario(a_quiet_handler_learns_that_the_client_left)
{
    say(transport, "GET /names/earlier HTTP/1.1\r\n\r\n");
    expect(transport, "\r\n\r\nearlier");
    say(transport, "GET /wait HTTP/1.1\r\n\r\n");
    while (!waiting)
        cr_assert(task_signal_wait(&changed, PATIENCE_MS));
    transport_abort(transport);
    while (!client_left)
        cr_assert(task_signal_wait(&changed, PATIENCE_MS));
}

Scenario(an_upgrade_keeps_bytes_sent_with_the_head)
{
    say(transport, "GET /raw HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: raw\r\n\r\nabc");
    expect(transport, "HTTP/1.1 101");
    expect(transport, "Upgrade: raw\r\n");
    expect(transport, "\r\n\r\nabc");
    expect_end(transport);
}

Scenario(a_long_head_arrives_whole)
{
    auto_free char *head = xasprintf("GET /names/long HTTP/1.1\r\nA: b%*s\r\n\r\n", 20000, "c");
    say(transport, head);
    expect(transport, "\r\n\r\nlong");
}

Scenario(an_endless_head_is_refused)
{
    auto_free char *head = xasprintf("GET / HTTP/1.1\r\nA: %*s", HTTP_HEAD_MAX, "b");
    say(transport, head);
    expect(transport, "HTTP/1.1 431");
}

Scenario(a_malformed_body_is_the_clients_fault)
{
    say(transport, "POST /small HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n");
    expect(transport, "HTTP/1.1 400");
    expect(transport, "chunked coding is malformed");
}

static char large[LARGE];

static void send_large(void *client)
{
    cr_assert(http_client_write(client, large, LARGE, NULL) && http_client_end(client, NULL));
}

Scenario(large_bodies_arrive_whole_on_a_reused_connection)
{
    unsigned seed = 4;
    for (size_t i = 0; i < LARGE; i++)
        large[i] = (char)rand_r(&seed);
    auto_http_client struct http_client *client =
        http_client_new(transport_new(dup(transport->fd)), PATIENCE_MS);
    const int64_t lengths[] = {LARGE, HTTP_LENGTH_UNKNOWN};
    for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
        struct task_group sender = {0};
        http_client_begin(client, "POST", "host", "/echo", NULL, lengths[i]);
        task_group_start(&sender, send_large, client);
        const struct http_response *response = http_client_response(client, NULL);
        cr_assert(response && response->length == lengths[i]);
        size_t size;
        auto_free char *body = http_client_read_all(client, LARGE, &size, NULL);
        cr_assert(body && size == LARGE && memcmp(body, large, LARGE) == 0);
        task_group_wait(&sender);
        cr_assert(http_client_reusable(client));
    }
}
