/* The server's side of HTTP/1.1: one exchange after another, in the connection's own task. */
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/http/engine/exchange.h"
#include "common/http/engine/hangup.h"
#include "common/http/wire/body.h"

enum {
    DRAIN_MAX = 256 << 10, /* of a body that the handler left, to keep the connection */
    DRAIN_BUFFER_SIZE = 16 << 10,
    LINGER_QUIET_MS = 2000,
    LINGER_MS = 30000,
};

/* It stays on from one request to the next, which saves two system calls each. */
struct lookout {
    struct hangup hangup;
    struct http_exchange *exchange; /* the one that wants to know, or NULL */
};

struct turn {
    struct http_exchange exchange;
    struct head head;
    struct body_reader body;
    struct transport *transport;
    int64_t timeout_ms;
    struct evbuffer *output;
    struct task_mutex writing; /* "100 Continue" comes from the task that reads */
    struct lookout *lookout;
    bool keep_alive, chunked, detached;
};

static struct turn *turn_of(struct http_exchange *exchange)
{
    return container_of(exchange, struct turn, exchange);
}

static bool invite_body(struct turn *turn, struct error *err)
{
    static const char line[] = "HTTP/1.1 100 Continue\r\n\r\n";
    if (!turn->exchange.expects_continue)
        return true;
    task_mutex_hold(&turn->writing);
    turn->exchange.expects_continue = false;
    return turn->exchange.head_sent || turn->head.old ||
           transport_write(turn->transport, line, sizeof(line) - 1, turn->timeout_ms, err);
}

static ssize_t read_failed(struct turn *turn, const struct error *failure, struct error *err)
{
    bool gone = failure->code == ERROR_UNAVAILABLE;
    if (failure->code != ERROR_CANCELLED)
        turn->keep_alive = false;
    exchange_blame(&turn->exchange, failure);
    if (gone)
        exchange_lost(&turn->exchange);
    error_format(err, gone ? ERROR_CANCELLED : failure->code, "read the request's body: %s",
                 failure->message);
    return -1;
}

static ssize_t turn_read(struct http_exchange *exchange, void *data, size_t size, struct error *err)
{
    struct turn *turn = turn_of(exchange);
    struct error failure;
    ssize_t count = -1;
    if (invite_body(turn, &failure))
        count = body_read(&turn->body, turn->transport, data, size, turn->timeout_ms, &failure);
    return count < 0 ? read_failed(turn, &failure, err) : count;
}

static ssize_t turn_read_into(struct http_exchange *exchange, int pipe, size_t size,
                              struct error *err)
{
    struct turn *turn = turn_of(exchange);
    struct error failure;
    ssize_t count = -1;
    awaiting_client(exchange);
    if (invite_body(turn, &failure))
        count =
            body_read_into(&turn->body, turn->transport, pipe, size, turn->timeout_ms, &failure);
    return count < 0 ? read_failed(turn, &failure, err) : count;
}

static void turn_stop_reading(struct http_exchange *exchange)
{
    transport_refuse_reads(turn_of(exchange)->transport, true);
}

static bool rest_is_short(const struct turn *turn)
{
    return body_done(&turn->body) ||
           (turn->body.framing == BODY_COUNTED && turn->body.left <= DRAIN_MAX &&
            !turn->exchange.expects_continue);
}

static void queue_head(struct turn *turn, bool last)
{
    struct http_exchange *exchange = &turn->exchange;
    bool open_ended = exchange->reply_length == HTTP_LENGTH_UNKNOWN && !exchange->bodiless;
    turn->chunked = open_ended && !turn->head.old;
    if ((open_ended && turn->head.old) || (last && !rest_is_short(turn)) || exchange->body_fault ||
        exchange->connection->surplus)
        turn->keep_alive = false;
    if (turn->chunked)
        http_set_header(exchange, "Transfer-Encoding", "chunked");
    if (exchange->status != 101 && (!turn->keep_alive || turn->head.old))
        http_set_header(exchange, "Connection", turn->keep_alive ? "keep-alive" : "close");
    head_write_status_line(turn->output, exchange->status);
    head_write_fields(turn->output, &exchange->reply);
    exchange->head_sent = true;
}

static bool turn_write(struct http_exchange *exchange, const void *data, size_t size, bool last,
                       struct error *err)
{
    struct turn *turn = turn_of(exchange);
    task_mutex_hold(&turn->writing);
    if (!exchange->head_sent)
        queue_head(turn, last);
    if (body_write(turn->transport, turn->output, turn->chunked, data, size, last, turn->timeout_ms,
                   err))
        return true;
    transport_abort(turn->transport);
    return false;
}

static void turn_abort(struct http_exchange *exchange)
{
    transport_abort(turn_of(exchange)->transport);
}

static void on_hangup(void *argument)
{
    struct lookout *lookout = argument;
    /* It also wakes a write to a client that has stopped reading. */
    if (lookout->exchange)
        http_abort(lookout->exchange);
}

static void turn_watch(struct http_exchange *exchange)
{
    struct turn *turn = turn_of(exchange);
    turn->lookout->exchange = exchange;
    hangup_watch(&turn->lookout->hangup, turn->transport->fd, on_hangup, turn->lookout);
}

static void turn_detach(struct http_exchange *exchange)
{
    struct turn *turn = turn_of(exchange);
    turn->lookout->exchange = NULL;
    transport_refuse_reads(turn->transport, false);
    turn->detached = true;
}

static const struct exchange_ops turn_ops = {
    .read = turn_read,
    .stop_reading = turn_stop_reading,
    .write = turn_write,
    .abort = turn_abort,
    .read_into = turn_read_into,
    .watch = turn_watch,
    .detach = turn_detach,
};

/* In "GET http://host/path", the host stands in for the Host field. */
static void split_absolute_target(struct http_exchange *exchange)
{
    struct http_request *request = &exchange->request;
    const char *host = text_after(request->target, "http://");
    if (!host && !(host = text_after(request->target, "https://")))
        return;
    size_t length = strcspn(host, "/?");
    request->host = exchange_keep(exchange, xstrndup(host, length));
    request->target =
        exchange_keep(exchange, xasprintf("%s%s", host[length] == '/' ? "" : "/", host + length));
}

static void take_request(struct turn *turn)
{
    struct head *head = &turn->head;
    struct http_request *request = &turn->exchange.request;
    turn->body = body_reader_for(head, HEAD_REQUEST);
    turn->keep_alive = head->keep_alive;
    request->method = head->method;
    request->target = head->target;
    request->headers = head->headers;
    head->headers = (struct http_headers){0};
    request->host = http_headers_get(&request->headers, "Host");
    request->length = head->chunked ? HTTP_LENGTH_UNKNOWN : (int64_t)turn->body.left;
    request->upgrade = !head->old && request->length == 0 &&
                       http_headers_get(&request->headers, "Upgrade") &&
                       http_headers_has_token(&request->headers, "Connection", "upgrade");
    split_absolute_target(&turn->exchange);
}

static bool drain_body(struct turn *turn)
{
    char buffer[DRAIN_BUFFER_SIZE];
    int64_t deadline = deadline_after(LINGER_MS * time_scale());
    while (body_read(&turn->body, turn->transport, buffer, sizeof(buffer), deadline_left(deadline),
                     NULL) > 0)
        ;
    return body_done(&turn->body);
}

/* Closing with input unread would reset the connection, and the client could lose the reply. */
static void linger(struct transport *transport)
{
    char buffer[DRAIN_BUFFER_SIZE];
    int64_t deadline = deadline_after(LINGER_MS * time_scale());
    transport->ops->end_writing(transport);
    while (deadline_left(deadline) > 0 && transport_read(transport, buffer, sizeof(buffer),
                                                         LINGER_QUIET_MS * time_scale(), NULL) > 0)
        ;
}

static bool admit(struct http_exchange *exchange, struct error *err)
{
    const struct http_request *request = &exchange->request;
    size_t size = strlen(request->target) + http_headers_size(&request->headers);
    const struct room_refusal *refusal = room_admit(exchange);
    return refusal ? error_set(err, ERROR_UNAVAILABLE, "%s", refusal->message)
                   : http_reserve(exchange, size * ROOM_HEAD_COPIES, err);
}

/* Returns whether another request may follow. */
static bool serve_turn(struct turn *turn, int64_t wait_ms)
{
    struct http_connection *connection = turn->exchange.connection;
    struct error err;
    connection->awaits_head = true;
    bool understood = head_read(&turn->head, HEAD_REQUEST, turn->transport, wait_ms,
                                connection->server->limits.head_timeout_ms, &err);
    connection->awaits_head = false;
    if (connection->dismissed) {
        turn->timeout_ms = 0;
        error_format(&err, ERROR_UNAVAILABLE, "%s", room_no_connections.message);
        exchange_run(&turn->exchange, &err);
        return false;
    }
    if (!understood && err.code != ERROR_INVALID && err.code != ERROR_TOO_LARGE)
        return false;
    if (understood)
        take_request(turn);
    exchange_run(&turn->exchange, understood && admit(&turn->exchange, &err) ? NULL : &err);
    room_release(&turn->exchange);
    turn->lookout->exchange = NULL;
    transport_refuse_reads(turn->transport, false);
    if (turn->exchange.lost || turn->detached)
        return false;
    if (turn->keep_alive && rest_is_short(turn))
        return body_done(&turn->body) || drain_body(turn);
    /* The sooner a surplus connection goes, the more clients can be told why. */
    if (!(connection->surplus && understood && rest_is_short(turn) && drain_body(turn)))
        linger(turn->transport);
    return false;
}

void http1_speak(struct http_connection *connection)
{
    const struct http_limits *limits = &connection->server->limits;
    struct evbuffer *output = evbuffer_new();
    struct lookout lookout = {0};
    /* A client may open a connection ahead of need, so the first request gets the idle time too. */
    for (bool more = output != NULL; more;) {
        struct turn turn = {.exchange = {.ops = &turn_ops, .connection = connection},
                            .transport = connection->transport,
                            .timeout_ms = limits->stall_timeout_ms,
                            .output = output,
                            .lookout = &lookout};
        more = serve_turn(&turn, limits->idle_timeout_ms);
        exchange_clear(&turn.exchange);
        head_clear(&turn.head);
    }
    hangup_cancel(&lookout.hangup);
    if (output)
        evbuffer_free(output);
}
