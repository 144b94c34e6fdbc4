#include "common/bundle/object.h"

#include <openssl/pem.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/bundle/manifest.h"
#include "common/cluster/dial.h"
#include "common/cluster/peer.h"
#include "common/http/client.h"
#include "common/tls/session.h"

enum {
    ATTEMPTS = 4,
    FIRST_BACKOFF_MS = 50,
    CONNECT_TIMEOUT_MS = 3000,
    IDLE_MAX = 16,
    MD5_SIZE = 16,
};

/* A process talks to one store at a time, so only what suits the latest is kept. */
static struct {
    char *name;
    SSL_CTX *context;
    struct http_client *idle[IDLE_MAX];
    size_t idle_count;
} server;

bool object_parse_url(const char *text, struct object_url *url, struct error *err)
{
    const char *secure = text_after(text, "https://"),
               *rest = secure ?: text_after(text, "http://");
    size_t length = rest ? strspn(rest, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                        "0123456789.-_:[]")
                         : 0;
    bool valid = length > 0 && length < OBJECT_HOST_SIZE && (!rest[length] || rest[length] == '/');
    if (valid) {
        *url = (struct object_url){
            .secure = secure != NULL, .port = secure ? 443 : 80, .target = rest + length};
        memcpy(url->authority, rest, length);
        bool bracketed = *rest == '[';
        const char *host = url->authority + bracketed;
        size_t host_length = strcspn(host, bracketed ? "]" : ":");
        const char *port = text_after(host + host_length, bracketed ? "]" : "");
        memcpy(url->host, host, host_length);
        valid = host_length > 0 && port &&
                (!*port || (*port == ':' && text_to_int(port + 1, 1, UINT16_MAX, &url->port)));
    }
    return valid || error_set(err, ERROR_INVALID, "\"%.*s\" is not of the form https://HOST[:PORT]",
                              (int)MIN(strcspn(text, "?"), 200), text);
}

static void select_server(const char *name)
{
    if (server.name && text_equal(server.name, name))
        return;
    while (server.idle_count > 0)
        http_client_free(server.idle[--server.idle_count]);
    SSL_CTX_free(take_pointer(&server.context));
    free(server.name);
    server.name = xstrdup(name);
}

static SSL_CTX *trusting(const char *authorities, struct error *err)
{
    SSL_CTX *context = tls_client_context(NULL, err);
    BIO *text = BIO_new_mem_buf(authorities, -1);
    for (X509 *next; context && *authorities && (next = PEM_read_bio_X509(text, NULL, NULL, NULL));
         X509_free(next))
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context), next);
    BIO_free(text);
    return context;
}

struct exchange {
    const struct object_request *request;
    struct object_url url;
    char *server_name;
    char checksum[BASE64_SIZE(MD5_SIZE)];
    int status;
    ProtobufCBinaryData reply;
};

static struct http_client *dial(const struct exchange *exchange, struct error *err)
{
    int64_t timeout_ms = CONNECT_TIMEOUT_MS * time_scale();
    auto_free char *address = peer_address(exchange->url.host, exchange->url.port);
    int fd = dial_address(address, timeout_ms, err);
    if (fd < 0)
        return NULL;
    auto_transport struct transport *transport = transport_new(fd);
    if (exchange->url.secure) {
        select_server(exchange->server_name);
        server.context = server.context ?: trusting(exchange->request->authorities, err);
        if (!server.context ||
            !tls_connect(transport, server.context, exchange->url.host, timeout_ms, err))
            return NULL;
    }
    return http_client_new(take_pointer(&transport), exchange->request->timeout_ms);
}

static struct http_client *take_idle(const struct exchange *exchange)
{
    select_server(exchange->server_name);
    while (server.idle_count > 0) {
        auto_http_client struct http_client *client = server.idle[--server.idle_count];
        if (http_client_reusable(client))
            return take_pointer(&client);
    }
    return NULL;
}

static bool attempt(struct exchange *exchange, struct error *err)
{
    const struct object_request *request = exchange->request;
    auto_http_client struct http_client *client = take_idle(exchange) ?: dial(exchange, err);
    if (!client)
        return false;
    auto_headers struct http_headers headers = {0};
    if (request->body.len > 0)
        http_headers_add(&headers, "Content-MD5", exchange->checksum);
    http_client_begin(client, request->method, exchange->url.authority, exchange->url.target,
                      &headers, (int64_t)request->body.len);
    bool written = http_client_write(client, request->body.data, request->body.len, err) &&
                   http_client_end(client, err);
    /* A server that refuses an upload may say why and hang up before its end. */
    const struct http_response *response =
        written || err->code != ERROR_TIMEOUT ? http_client_response(client, err) : NULL;
    if (!response)
        return false;
    exchange->status = response->status;
    free(exchange->reply.data);
    exchange->reply.data =
        (uint8_t *)http_client_read_all(client, CHUNK_OBJECT_MAX, &exchange->reply.len, err);
    if (!exchange->reply.data)
        return false;
    if (server.idle_count < IDLE_MAX && text_equal(server.name, exchange->server_name) &&
        http_client_reusable(client))
        server.idle[server.idle_count++] = take_pointer(&client);
    return true;
}

/* The text of an element of the server's error document, on the heap; or "". */
static char *element(const ProtobufCBinaryData *document, const char *tag)
{
    const char *start = strstr((const char *)document->data, tag);
    start = start ? start + strlen(tag) : "";
    return text_to_utf8(start, MIN(strcspn(start, "<"), 300));
}

static bool judge(const struct exchange *exchange, struct error *err)
{
    if (exchange->status / 100 == 2)
        return true;
    auto_free char *code = element(&exchange->reply, "<Code>");
    auto_free char *message = element(&exchange->reply, "<Message>");
    bool absent = exchange->status == 404 && !text_equal(code, "NoSuchBucket");
    return error_set(err, absent ? ERROR_NOT_FOUND : ERROR_UNAVAILABLE, "it answered %d%s%s%s%s",
                     exchange->status, *code ? " " : "", code, *message ? ": " : "", message);
}

/* The signature does not cover the body, so this is what lets the server notice damage. */
static bool sum_body(void *argument, struct error *err)
{
    struct exchange *exchange = argument;
    const ProtobufCBinaryData *body = &exchange->request->body;
    uint8_t sum[MD5_SIZE];
    if (!EVP_Digest(body->data, body->len, sum, NULL, EVP_md5(), NULL))
        return error_set(err, ERROR_UNSUPPORTED, "OpenSSL offers no MD5");
    base64_encode(exchange->checksum, sum, sizeof sum);
    return true;
}

static bool persist(struct exchange *exchange, struct error *err)
{
    int64_t deadline = deadline_after(exchange->request->timeout_ms);
    for (int tried = 1;; tried++) {
        bool answered = attempt(exchange, err);
        if (answered && judge(exchange, err))
            return true;
        if (!answered)
            err->code = ERROR_UNAVAILABLE;
        bool passing = !answered || exchange->status >= 500 || exchange->status == 429;
        if (!passing || tried == ATTEMPTS || deadline_left(deadline) == 0)
            return false;
        task_sleep(FIRST_BACKOFF_MS << (tried - 1) << (answered ? 3 : 0));
    }
}

bool object_call(const struct object_request *request, ProtobufCBinaryData *reply,
                 struct error *err)
{
    struct exchange exchange = {.request = request};
    if (!object_parse_url(request->url, &exchange.url, err) ||
        (request->body.len > 0 && !task_offload(sum_body, &exchange, err)))
        return false;
    auto_free char *name = exchange.server_name =
        xasprintf("%d %s %jd %s", exchange.url.secure, exchange.url.authority,
                  (intmax_t)request->timeout_ms, request->authorities);
    bool done = persist(&exchange, err);
    if (done && reply)
        *reply = exchange.reply;
    else
        free(exchange.reply.data);
    return done || error_prefix(err, "the store at %s", exchange.url.authority);
}
