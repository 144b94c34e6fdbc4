/* The reply's side of server.h. */
#include <inttypes.h>
#include <time.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/http/engine/exchange.h"

enum {
    FILE_BUFFER_SIZE = 128 << 10
};

struct http_headers *http_reply_headers(struct http_exchange *exchange)
{
    return &exchange->reply;
}

void http_set_header(struct http_exchange *exchange, const char *name, const char *value)
{
    http_headers_set(&exchange->reply, name, value);
}

int http_status(const struct http_exchange *exchange)
{
    return exchange->status;
}

static const char *current_date(void)
{
    static char text[32];
    static time_t formatted;
    time_t now = time(NULL);
    struct tm parts;
    if (now != formatted && gmtime_r(&now, &parts))
        strftime(text, sizeof(text), "%a, %d %b %Y %H:%M:%S GMT", &parts);
    formatted = now;
    return text;
}

void http_begin(struct http_exchange *exchange, int status, int64_t length)
{
    if (exchange->head_sent)
        return;
    const char *method = exchange->request.method;
    bool never_has_body = status < 200 || status == 204 || status == 304;
    exchange->status = status;
    exchange->reply_length = length;
    exchange->bodiless = never_has_body || (method && text_equal(method, "HEAD"));
    if (!http_headers_get(&exchange->reply, "Date"))
        http_headers_add(&exchange->reply, "Date", current_date());
    http_headers_remove(&exchange->reply, "Content-Length");
    if (length != HTTP_LENGTH_UNKNOWN && !never_has_body) {
        char digits[24];
        text_format(digits, sizeof(digits), "%" PRId64, length);
        http_headers_add(&exchange->reply, "Content-Length", digits);
    }
}

static bool write_failed(struct http_exchange *exchange, struct error *err)
{
    http_abort(exchange);
    if (err && err->code == ERROR_UNAVAILABLE)
        error_format(err, ERROR_CANCELLED, "the client has gone");
    return false;
}

/* Counts `size` more bytes of the body. */
static bool account(struct http_exchange *exchange, uint64_t size, struct error *err)
{
    if (exchange->lost)
        return error_set(err, ERROR_CANCELLED, "the client has gone");
    if (exchange->status == 0)
        return error_set(err, ERROR_INTERNAL, "the reply has not begun");
    if (exchange->reply_length != HTTP_LENGTH_UNKNOWN &&
        size > (uint64_t)exchange->reply_length - exchange->written)
        return error_set(err, ERROR_INTERNAL, "the reply is longer than its stated length");
    exchange->written += size;
    return true;
}

bool http_write(struct http_exchange *exchange, const void *data, size_t size, struct error *err)
{
    if (exchange->bodiless)
        size = 0;
    if (exchange->ended && size == 0)
        return true;
    if (!account(exchange, size, err))
        return false;
    bool last = exchange->bodiless || exchange->written == (uint64_t)exchange->reply_length;
    awaiting_client(exchange);
    bool sent = exchange->ops->write(exchange, data, size, last, err);
    exchange->head_sent = true;
    exchange->ended = last;
    return sent || write_failed(exchange, err);
}

bool http_flush(struct http_exchange *exchange, struct error *err)
{
    return http_write(exchange, NULL, 0, err);
}

bool exchange_is_direct(const struct http_exchange *exchange)
{
    return !exchange->connection->transport->state && exchange->ops->read_into;
}

bool exchange_write_from(struct http_exchange *exchange, int source, off_t *offset, uint64_t size,
                         struct error *err)
{
    struct http_connection *connection = exchange->connection;
    if ((!exchange->head_sent && !http_flush(exchange, err)) || !account(exchange, size, err))
        return false;
    awaiting_client(exchange);
    return transport_write_from(connection->transport, source, offset, size,
                                connection->server->limits.stall_timeout_ms, err) ||
           write_failed(exchange, err);
}

bool http_write_file(struct http_exchange *exchange, int fd, uint64_t offset, uint64_t size,
                     struct error *err)
{
    if (exchange->bodiless)
        return true;
    /* A small file leaves in one packet with the head. */
    if (size > FILE_BUFFER_SIZE && exchange->reply_length != HTTP_LENGTH_UNKNOWN &&
        exchange_is_direct(exchange))
        return exchange_write_from(exchange, fd, &(off_t){(off_t)offset}, size, err);
    auto_free char *buffer = xmalloc(FILE_BUFFER_SIZE);
    for (uint64_t done = 0; done < size; done += FILE_BUFFER_SIZE) {
        size_t step = MIN(size - done, (uint64_t)FILE_BUFFER_SIZE);
        if (!file_read_at(fd, buffer, step, offset + done))
            return error_from_errno(err, "read the file");
        if (!http_write(exchange, buffer, step, err))
            return false;
    }
    return true;
}

bool http_reply(struct http_exchange *exchange, int status, const char *content_type,
                const void *body, size_t size, struct error *err)
{
    if (exchange->head_sent)
        return error_set(err, ERROR_INTERNAL, "a reply has been sent already");
    if (content_type)
        http_set_header(exchange, "Content-Type", content_type);
    http_begin(exchange, status, (int64_t)size);
    return http_write(exchange, body, size, err);
}

bool http_reply_json(struct http_exchange *exchange, int status, const json_t *body,
                     struct error *err)
{
    auto_free char *text = json_dumps(body, JSON_COMPACT | JSON_ENCODE_ANY);
    if (!text)
        return error_set(err, ERROR_INTERNAL, "the reply cannot be written as JSON");
    if (status == 429 || status == 503)
        http_set_header(exchange, "Retry-After", "1");
    return http_reply(exchange, status, "application/json", text, strlen(text), err);
}

bool http_reply_error(struct http_exchange *exchange, int status, const char *message,
                      struct error *err)
{
    auto_json json_t *body = json_pack("{siso}", "code", status, "message", json_text(message));
    return http_reply_json(exchange, status, body, err);
}

struct transport *http_upgrade(struct http_exchange *exchange, struct error *err)
{
    if (!exchange->request.upgrade || exchange->head_sent) {
        error_format(err, ERROR_INVALID, "this request cannot switch protocols");
        return NULL;
    }
    if (!http_headers_get(&exchange->reply, "Upgrade"))
        http_set_header(exchange, "Upgrade", http_header(exchange, "Upgrade"));
    http_set_header(exchange, "Connection", "Upgrade");
    if (!http_reply(exchange, 101, NULL, NULL, 0, err))
        return NULL;
    exchange->ops->detach(exchange);
    return exchange->connection->transport;
}
