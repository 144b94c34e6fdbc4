/* The life of an exchange, and the request's side of server.h. */
#include "common/http/engine/exchange.h"

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/http/url.h"
#include "common/http/wire/body.h"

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
        fail(exchange, refusal->code == ERROR_TOO_LARGE ? 431 : 400, refusal);
        return;
    }
    struct error err = {.code = ERROR_INTERNAL, .message = "the request failed"};
    bool handled = handle(exchange, &err);
    exchange->notify = NULL;
    if (!handled || !complete(exchange, &err))
        fail(exchange, error_http_status(err.code), &err);
    log_set_request_id("");
}

void exchange_clear(struct http_exchange *exchange)
{
    http_headers_clear(&exchange->request.headers);
    http_headers_clear(&exchange->reply);
    for (size_t i = 0; i < exchange->kept_count; i++)
        free(exchange->kept[i]);
    free(exchange->kept);
    free(exchange->params);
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
    return exchange->ops->read(exchange, data, size, err);
}

void http_stop_reading(struct http_exchange *exchange)
{
    exchange->ops->stop_reading(exchange);
}

static ssize_t read_source(void *exchange, void *data, size_t size, struct error *err)
{
    return http_read(exchange, data, size, err);
}

char *http_read_all(struct http_exchange *exchange, size_t max_size, size_t *size,
                    struct error *err)
{
    if (exchange->request.length > 0 && (uint64_t)exchange->request.length > max_size) {
        error_format(err, ERROR_TOO_LARGE, "the body is over the limit of %zu bytes", max_size);
        return NULL;
    }
    return body_collect(read_source, exchange, max_size, size, err);
}

json_t *http_read_json(struct http_exchange *exchange, size_t max_size, struct error *err)
{
    size_t size;
    auto_free char *text = http_read_all(exchange, max_size, &size, err);
    if (!text)
        return NULL;
    json_error_t failure;
    json_t *value = size ? json_loadb(text, size, JSON_DECODE_ANY, &failure) : json_object();
    if (!value && size)
        error_format(err, ERROR_INVALID, "the body is not valid JSON: %s (line %d, column %d)",
                     failure.text, failure.line, failure.column);
    return value;
}
