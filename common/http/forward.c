#include "common/http/forward.h"

#include <fcntl.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/http/engine/exchange.h"

enum {
    FIRST_BUFFER_SIZE = 8 << 10,
    BUFFER_SIZE = 120 << 10, /* just under what malloc would map anew each time */
    SPLICE_MIN = 1 << 20,    /* a smaller body does not repay the pipe */
    PIPE_SIZE = 1 << 20,
};

struct hop {
    struct http_exchange *exchange;
    struct http_client *upstream;
    struct http_forward *forward;
    bool sending;
    /* The request's body, so far, cannot be taken for a request or the start of one. */
    bool inert;
    struct error client_failure;
};

static void close_upstream(void *argument)
{
    struct hop *hop = argument;
    transport_abort(http_client_transport(hop->upstream));
}

/* Carries a body in steps: through a pipe where the kernel can move it with no copy, or else
 * through a buffer. */
struct carrier {
    char *buffer;
    size_t step;
    int outlet, inlet;
};

static struct carrier carrier_for(const struct hop *hop, int64_t length)
{
    int ends[2];
    size_t size = length > 0 && length < FIRST_BUFFER_SIZE ? (size_t)length : FIRST_BUFFER_SIZE;
    if (length < SPLICE_MIN || hop->forward->write_body || !exchange_is_direct(hop->exchange) ||
        http_client_transport(hop->upstream)->state || pipe2(ends, O_NONBLOCK | O_CLOEXEC) < 0)
        return (struct carrier){xmalloc(size), size, -1, -1};
    fcntl(ends[1], F_SETPIPE_SZ, PIPE_SIZE);
    return (struct carrier){NULL, PIPE_SIZE, ends[0], ends[1]};
}

/* After a step. Only a body that fills the first buffer gets a large one, if there is memory. */
static void carrier_adapt(struct carrier *carrier, const struct hop *hop, ssize_t count)
{
    if (count != FIRST_BUFFER_SIZE || carrier->step != FIRST_BUFFER_SIZE ||
        !http_reserve(hop->exchange, BUFFER_SIZE, NULL))
        return;
    free(carrier->buffer);
    carrier->buffer = xmalloc(carrier->step = BUFFER_SIZE);
}

static void carrier_clear(struct carrier *carrier)
{
    free(carrier->buffer);
    close_fd(&carrier->outlet);
    close_fd(&carrier->inlet);
}

/* No method begins as JSON does, and a request that follows cannot complete a line but the first.
 */
static void inspect_sent(struct hop *hop, const char *data, size_t size)
{
    hop->inert = hop->inert && data && !memchr(data, '\n', size) && !memchr(data, '\r', size) &&
                 (hop->forward->sent > 0 || *data == '{' || *data == '[');
}

/* A failed write is not reported: the server may have replied without reading, and either its reply
 * or the lack of one will say more. */
static void send_body(void *argument)
{
    struct hop *hop = argument;
    struct http_exchange *exchange = hop->exchange;
    auto_cleanup(carrier_clear) struct carrier by = carrier_for(hop, exchange->request.length);
    ssize_t count;
    while ((count = by.buffer ? http_read(exchange, by.buffer, by.step, &hop->client_failure)
                              : exchange->ops->read_into(exchange, by.inlet, by.step,
                                                         &hop->client_failure)) > 0) {
        if (!(by.buffer ? http_client_write(hop->upstream, by.buffer, (size_t)count, NULL)
                        : http_client_write_from(hop->upstream, by.outlet, (size_t)count, NULL)))
            break;
        inspect_sent(hop, by.buffer, (size_t)count);
        hop->forward->sent += (uint64_t)count;
        carrier_adapt(&by, hop, count);
    }
    if (count == 0)
        http_client_end(hop->upstream, NULL);
    else if (count < 0)
        close_upstream(hop);
    hop->sending = false;
}

static bool write_body(const struct hop *hop, const void *data, size_t size, struct error *err)
{
    const struct http_forward *forward = hop->forward;
    if (forward->write_body)
        return forward->write_body(hop->exchange, data, size, forward->context, err);
    return size == 0 || http_write(hop->exchange, data, size, err);
}

static bool return_body(struct hop *hop, int64_t length, struct error *err)
{
    auto_cleanup(carrier_clear) struct carrier by = carrier_for(hop, length);
    ssize_t count;
    while ((count = by.buffer ? http_client_read(hop->upstream, by.buffer, by.step, err)
                              : http_client_read_into(hop->upstream, by.inlet, by.step, err)) > 0) {
        if (!(by.buffer
                  ? write_body(hop, by.buffer, (size_t)count, err)
                  : exchange_write_from(hop->exchange, by.outlet, NULL, (uint64_t)count, err)))
            return false;
        hop->forward->received += (uint64_t)count;
        carrier_adapt(&by, hop, count);
    }
    return count == 0 && write_body(hop, "", 0, err);
}

static void begin_request(struct hop *hop)
{
    const struct http_request *request = http_request(hop->exchange);
    const struct http_headers *headers = hop->forward->headers;
    auto_headers struct http_headers upgrading = {0};
    if (request->upgrade) {
        http_headers_pass_on(&upgrading, headers);
        http_headers_add(&upgrading, "Connection", "Upgrade");
        http_headers_add(&upgrading, "Upgrade", http_header(hop->exchange, "Upgrade"));
        headers = &upgrading;
    }
    http_client_begin(hop->upstream, request->method, hop->forward->host, hop->forward->target,
                      headers, request->length);
    /* A body of unknown length may depend on the reply, so the head cannot wait for it. */
    if (request->length == HTTP_LENGTH_UNKNOWN)
        http_client_write(hop->upstream, NULL, 0, NULL);
}

static bool switch_protocol(struct hop *hop, const struct http_response *response,
                            struct error *err)
{
    const char *protocol = http_headers_get(&response->headers, "Upgrade");
    if (protocol)
        http_set_header(hop->exchange, "Upgrade", protocol);
    struct transport *client = http_upgrade(hop->exchange, err);
    if (!client)
        return false;
    uint64_t counts[2];
    transport_join(client, http_client_transport(hop->upstream), counts);
    hop->forward->sent += counts[0];
    hop->forward->received += counts[1];
    return true;
}

static bool relay_reply(struct hop *hop, struct error *err)
{
    struct http_exchange *exchange = hop->exchange;
    const struct http_response *response = http_client_response(hop->upstream, err);
    if (!response)
        return false;
    if (response->status == 101 && !http_request(exchange)->upgrade)
        return error_set(err, ERROR_INVALID, "the server switched protocols unasked");
    struct error lack;
    size_t size = http_headers_size(&response->headers);
    if (size > FIRST_BUFFER_SIZE && !http_reserve(exchange, size * ROOM_HEAD_COPIES, &lack))
        return http_reply_error(exchange, 503, lack.message, err);
    http_headers_pass_on(http_reply_headers(exchange), &response->headers);
    if (hop->forward->on_response)
        hop->forward->on_response(exchange, response->status, hop->forward->context);
    if (response->status == 101)
        return switch_protocol(hop, response, err);

    http_begin(exchange, response->status, response->length);
    /* The head of a stream that starts quietly must not wait for the first event. */
    if (!http_client_transport(hop->upstream)->unread && !http_flush(exchange, err))
        return false;
    return return_body(hop, response->length, err);
}

/* Careless servers send a body for a HEAD, and take a body that they have not read for the next
 * request. After a CONNECT the connection may be a tunnel. */
static bool may_follow(const struct hop *hop)
{
    const struct http_request *request = http_request(hop->exchange);
    const char *method = request->method;
    if (request->length == 0)
        return strcasecmp(method, "HEAD") != 0 && strcasecmp(method, "CONNECT") != 0;
    return hop->inert && http_status(hop->exchange) < 300 &&
           (text_equal(method, "POST") || text_equal(method, "PUT") || text_equal(method, "PATCH"));
}

bool http_forward(struct http_exchange *exchange, struct http_client *upstream,
                  struct http_forward *forward, struct error *err)
{
    struct hop hop = {.exchange = exchange, .upstream = upstream, .forward = forward};
    struct task_group sender = {0};
    http_on_disconnect(exchange, close_upstream, &hop);
    begin_request(&hop);
    hop.sending = http_request(exchange)->length != 0;
    hop.inert = http_request(exchange)->length != HTTP_LENGTH_UNKNOWN;
    if (hop.sending)
        task_group_start(&sender, send_body, &hop);
    else
        http_client_end(upstream, NULL);

    bool relayed = relay_reply(&hop, err);
    if (!relayed && hop.client_failure.code != ERROR_NONE && err)
        *err = hop.client_failure;
    if (!relayed && http_disconnected(exchange))
        error_format(err, ERROR_CANCELLED, "the client has gone");
    if (hop.sending) {
        http_stop_reading(exchange);
        close_upstream(&hop);
    }
    task_group_wait(&sender);
    http_on_disconnect(exchange, NULL, NULL);
    forward->may_follow = relayed && may_follow(&hop);
    return relayed;
}
