#include "common/http/client.h"

#include <inttypes.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/http/wire/body.h"

enum {
    INTERIM_REPLIES_MAX = 16
};

struct http_client {
    struct transport *transport;
    int64_t timeout_ms;
    struct evbuffer *output;
    int64_t unsent; /* of the request's body, or HTTP_LENGTH_UNKNOWN */
    bool head_only; /* the request is a HEAD */
    bool request_done, keep_alive;
    struct http_response response;
    struct body_reader body;
};

struct http_client *http_client_new(struct transport *transport, int64_t timeout_ms)
{
    struct http_client *client = xnew(struct http_client);
    client->transport = transport;
    client->timeout_ms = timeout_ms;
    client->output = evbuffer_new();
    client->request_done = client->keep_alive = true;
    if (!client->output)
        abort();
    return client;
}

void http_client_free(struct http_client *client)
{
    if (!client)
        return;
    transport_free(client->transport);
    evbuffer_free(client->output);
    http_headers_clear(&client->response.headers);
    free(client);
}

void http_client_begin(struct http_client *client, const char *method, const char *host,
                       const char *target, const struct http_headers *headers, int64_t length)
{
    client->unsent = length;
    client->head_only = text_equal(method, "HEAD");
    client->request_done = client->keep_alive = false;
    head_write_request_line(client->output, method, target, host);
    if (length == HTTP_LENGTH_UNKNOWN)
        evbuffer_add_printf(client->output, "Transfer-Encoding: chunked\r\n");
    else if (length > 0 || !(client->head_only || text_equal(method, "GET")))
        evbuffer_add_printf(client->output, "Content-Length: %" PRId64 "\r\n", length);
    head_write_fields(client->output, headers ? headers : &(struct http_headers){0});
}

static bool account(struct http_client *client, size_t size, struct error *err)
{
    if (client->unsent == HTTP_LENGTH_UNKNOWN)
        return true;
    if (size > (uint64_t)client->unsent)
        return error_set(err, ERROR_INVALID, "the request is longer than its stated length");
    client->unsent -= (int64_t)size;
    return true;
}

bool http_client_write(struct http_client *client, const void *data, size_t size, struct error *err)
{
    return account(client, size, err) &&
           body_write(client->transport, client->output, client->unsent == HTTP_LENGTH_UNKNOWN,
                      data, size, false, client->timeout_ms, err);
}

bool http_client_write_from(struct http_client *client, int pipe, size_t size, struct error *err)
{
    return http_client_write(client, NULL, 0, err) && account(client, size, err) &&
           transport_write_from(client->transport, pipe, NULL, size, client->timeout_ms, err);
}

bool http_client_end(struct http_client *client, struct error *err)
{
    if (client->unsent > 0)
        return error_set(err, ERROR_INVALID, "the request is shorter than its stated length");
    client->request_done = body_write(client->transport, client->output, client->unsent != 0, NULL,
                                      0, true, client->timeout_ms, err);
    return client->request_done;
}

const struct http_response *http_client_response(struct http_client *client, struct error *err)
{
    for (int i = 0; i <= INTERIM_REPLIES_MAX; i++) {
        auto_head struct head head = {0};
        if (!head_read(&head, HEAD_RESPONSE, client->transport, client->timeout_ms,
                       client->timeout_ms, err))
            return NULL;
        if (head.status < 200 && head.status != 101)
            continue;
        bool bodiless =
            client->head_only || head.status == 101 || head.status == 204 || head.status == 304;
        client->body = bodiless ? (struct body_reader){0} : body_reader_for(&head, HEAD_RESPONSE);
        /* A body that is announced and may not be there could yet arrive. */
        bool in_doubt = bodiless && !client->head_only && (head.chunked || head.length > 0);
        client->keep_alive = head.keep_alive && head.status != 101 && !in_doubt &&
                             client->body.framing != BODY_UNTIL_CLOSE;
        http_headers_clear(&client->response.headers);
        client->response = (struct http_response){head.status, head.headers, head.length};
        head.headers = (struct http_headers){0};
        return &client->response;
    }
    error_format(err, ERROR_INVALID, "the server sent over %d interim replies",
                 INTERIM_REPLIES_MAX);
    return NULL;
}

ssize_t http_client_read(struct http_client *client, void *data, size_t size, struct error *err)
{
    return body_read(&client->body, client->transport, data, size, client->timeout_ms, err);
}

ssize_t http_client_read_into(struct http_client *client, int pipe, size_t size, struct error *err)
{
    return body_read_into(&client->body, client->transport, pipe, size, client->timeout_ms, err);
}

static ssize_t read_source(void *client, void *data, size_t size, struct error *err)
{
    return http_client_read(client, data, size, err);
}

char *http_client_read_all(struct http_client *client, size_t max_size, size_t *size,
                           struct error *err)
{
    return body_collect(read_source, client, max_size, size, err);
}

bool http_client_finished(const struct http_client *client)
{
    return client->request_done && client->keep_alive && body_done(&client->body) &&
           !client->transport->unread && !client->transport->aborted;
}

bool http_client_reusable(struct http_client *client)
{
    return http_client_finished(client) && transport_quiet(client->transport);
}

struct transport *http_client_transport(struct http_client *client)
{
    return client->transport;
}
