/* The life of an exchange, and the request's side of server.h. */
#include "common/http/engine/exchange.h"

#include <event2/event_struct.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/http/url.h"
#include "common/http/wire/body.h"
#include "common/loop/loop.h"

enum {
    /* Each of these that comes earns a whole body another second. */
    BODY_BYTES_A_SECOND = 16 << 10,
    /* An empty object, with its place in its parent. */
    JSON_VALUE_BYTES = 320,
    /* Of its strings: in the tree, and in the messages that a handler makes of that. */
    JSON_TEXT_COPIES = 4,
};

const char *exchange_keep(struct http_exchange *exchange, char *text)
{
    if (text)
        array_append(exchange->kept, exchange->kept_count, text);
    return text;
}

static bool read_target(struct http_exchange *exchange, struct error *err)
{
    struct http_request *request = &exchange->request;
    if (!request->target || request->target[0] != '/')
        return error_set(err, ERROR_INVALID, "the request's target is not a path");
    for (const char *at = request->target; *at; at++)
        if ((unsigned char)*at <= ' ' || *at == 0x7f)
            return error_set(err, ERROR_INVALID, "the request's target has a control character");
    const char *mark = strchrnul(request->target, '?');
    request->path =
        exchange_keep(exchange, xstrndup(request->target, (size_t)(mark - request->target)));
    request->query = *mark ? mark + 1 : mark;
    return true;
}

static bool handle(struct http_exchange *exchange, struct error *err)
{
    struct http_connection *connection = exchange->connection;
    struct http_request *request = &exchange->request;
    request->peer = connection->peer;
    request->secure = connection->transport->state != NULL;
    if (!request->host)
        request->host = "";
    exchange->expects_continue =
        request->length != 0 && http_headers_has_token(&request->headers, "Expect", "100-continue");
    return read_target(exchange, err) &&
           connection->server->handler(exchange, connection->context, err);
}

static bool complete(struct http_exchange *exchange, struct error *err)
{
    if (exchange->status == 0)
        http_begin(exchange, 204, 0);
    if (!exchange->bodiless && exchange->reply_length != HTTP_LENGTH_UNKNOWN &&
        exchange->written != (uint64_t)exchange->reply_length)
        return error_set(err, ERROR_INTERNAL, "the reply is shorter than its stated length");
    if (exchange->ended)
        return true;
    exchange->ended = true;
    awaiting_client(exchange);
    return !exchange->lost && exchange->ops->write(exchange, NULL, 0, true, err);
}

static void fail(struct http_exchange *exchange, int status, const struct error *failure)
{
    if (exchange->head_sent) {
        log_debug("a reply was cut short: %s", failure->message);
        if (!exchange->ended)
            http_abort(exchange);
        return;
    }
    /* They describe a body that will not be sent. */
    http_headers_remove(&exchange->reply, "Content-Encoding");
    http_headers_remove(&exchange->reply, "Content-Disposition");
    http_reply_error(exchange, status, failure->message, NULL);
}

void exchange_run(struct http_exchange *exchange, const struct error *refusal)
{
    if (refusal) {
        fail(exchange, refusal->code == ERROR_TOO_LARGE ? 431 : error_http_status(refusal->code),
             refusal);
        return;
    }
    struct error err = {.code = ERROR_INTERNAL, .message = "the request failed"};
    bool handled = handle(exchange, &err);
    exchange->notify = NULL;
    if (!handled || !complete(exchange, &err))
        fail(exchange, http_failure_status(exchange, &err), &err);
    log_set_request_id("");
}

void exchange_clear(struct http_exchange *exchange)
{
    room_release(exchange);
    http_headers_clear(&exchange->request.headers);
    http_headers_clear(&exchange->reply);
    for (size_t i = 0; i < exchange->kept_count; i++)
        free(exchange->kept[i]);
    free(exchange->kept);
    free(exchange->params);
}

void exchange_blame(struct http_exchange *exchange, const struct error *failure)
{
    if (failure->code == ERROR_TIMEOUT || failure->code == ERROR_INVALID)
        exchange->body_fault = failure->code == ERROR_TIMEOUT ? 408 : 400;
}

int http_body_fault(const struct http_exchange *exchange)
{
    return exchange->body_fault;
}

int http_failure_status(const struct http_exchange *exchange, const struct error *err)
{
    return exchange->body_fault ? exchange->body_fault : error_http_status(err->code);
}

void exchange_lost(struct http_exchange *exchange)
{
    exchange->lost = true;
    void (*notify)(void *) = take_pointer(&exchange->notify);
    if (notify)
        notify(exchange->notify_argument);
}

void http_on_disconnect(struct http_exchange *exchange, void (*notify)(void *), void *argument)
{
    exchange->notify = notify;
    exchange->notify_argument = argument;
    if (exchange->lost)
        exchange_lost(exchange);
    else if (notify && exchange->ops->watch)
        exchange->ops->watch(exchange);
}

bool http_disconnected(const struct http_exchange *exchange)
{
    return exchange->lost;
}

void http_abort(struct http_exchange *exchange)
{
    exchange->ops->abort(exchange);
    exchange_lost(exchange);
}

void *http_attachment(struct http_exchange *exchange, size_t size, void (*release)(void *))
{
    struct http_connection *connection = exchange->connection;
    if (!connection->attachment)
        connection->attachment = xcalloc(1, size);
    connection->release_attachment = release;
    return connection->attachment;
}

const struct http_request *http_request(const struct http_exchange *exchange)
{
    return &exchange->request;
}

const char *http_header(const struct http_exchange *exchange, const char *name)
{
    return http_headers_get(&exchange->request.headers, name);
}

const char *http_query(struct http_exchange *exchange, const char *name)
{
    return exchange_keep(exchange, url_query_get(exchange->request.query, name));
}

ssize_t http_read(struct http_exchange *exchange, void *data, size_t size, struct error *err)
{
    awaiting_client(exchange);
    return exchange->ops->read(exchange, data, size, err);
}

void http_stop_reading(struct http_exchange *exchange)
{
    exchange->ops->stop_reading(exchange);
}

/* A body that is being read whole. */
struct collection {
    struct http_exchange *exchange;
    size_t unpaid; /* bytes that have not earned their time yet */
    struct event timer;
};

static ssize_t read_source(void *argument, void *data, size_t size, struct error *err)
{
    struct collection *collection = argument;
    struct http_exchange *exchange = collection->exchange;
    ssize_t count = exchange->ops->read(exchange, data, size, err);
    if (count < 0 && exchange->body_fault == 408)
        error_format(err, ERROR_TIMEOUT, "the body comes too slowly");
    if (count < 0 || !http_reserve(exchange, (size_t)count, err))
        return -1;
    collection->unpaid += (size_t)count;
    return count;
}

static void check_pace(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct collection *collection = argument;
    int64_t seconds = (int64_t)(collection->unpaid / BODY_BYTES_A_SECOND);
    collection->unpaid %= BODY_BYTES_A_SECOND;
    struct timeval earned = loop_interval(seconds * 1000 * time_scale());
    if (seconds > 0 && evtimer_add(&collection->timer, &earned) == 0)
        return;
    collection->exchange->body_fault = 408;
    http_stop_reading(collection->exchange);
}

char *http_read_all(struct http_exchange *exchange, size_t max_size, size_t *size,
                    struct error *err)
{
    if (exchange->request.length > 0 && (uint64_t)exchange->request.length > max_size) {
        error_format(err, ERROR_TOO_LARGE, "the body is over the limit of %zu bytes", max_size);
        return NULL;
    }
    awaiting_client(exchange);
    struct collection collection = {.exchange = exchange};
    int64_t timeout_ms = exchange->connection->server->limits.head_timeout_ms;
    struct timeval allowed = loop_interval(timeout_ms);
    evtimer_assign(&collection.timer, loop_base(), check_pace, &collection);
    if (timeout_ms != TASK_FOREVER)
        evtimer_add(&collection.timer, &allowed);
    char *body = body_collect(read_source, &collection, max_size, size, err);
    evtimer_del(&collection.timer);
    return body;
}

bool http_admit_json(struct http_exchange *exchange, const char *text, size_t size,
                     struct error *err)
{
    size_t values;
    if (!json_check(text, size, HTTP_JSON_VALUES_MAX, &values, err))
        return error_prefix(err, "the body");
    return http_reserve(exchange, values * JSON_VALUE_BYTES + size * JSON_TEXT_COPIES, err);
}

json_t *http_read_json(struct http_exchange *exchange, size_t max_size, struct error *err)
{
    size_t size;
    auto_free char *text = http_read_all(exchange, max_size, &size, err);
    if (!text || !http_admit_json(exchange, text, size, err))
        return NULL;
    json_error_t failure;
    json_t *value = size ? json_loadb(text, size, JSON_DECODE_ANY, &failure) : json_object();
    if (!value && size)
        error_format(err, ERROR_INVALID, "the body is not valid JSON: %s (line %d, column %d)",
                     failure.text, failure.line, failure.column);
    return value;
}
