#include "scheduler/webhook/post.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/encoding.h"
#include "common/base/version.h"
#include "common/http/client.h"
#include "common/loop/loop.h"
#include "scheduler/webhook/outbound.h"

enum {
    POST_TIMEOUT_MS = 10000
};

/* E2B's, which has no time in it and can be extended by whoever has seen one. */
static void add_e2b_signature(struct http_headers *headers, const struct post *post)
{
    auto_free char *signed_text = xasprintf("%s%s", post->secret, post->body);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)signed_text, strlen(signed_text), digest);
    char text[BASE64_SIZE(sizeof digest)];
    base64_encode(text, digest, sizeof digest);
    text[strcspn(text, "=")] = '\0';
    http_headers_add(headers, "e2b-signature-version", "v1");
    http_headers_add(headers, "e2b-signature", text);
}

static void add_own_signature(struct http_headers *headers, const struct post *post)
{
    intmax_t now = clock_wall_ms() / 1000;
    auto_free char *signed_text = xasprintf("%jd.%s", now, post->body);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!HMAC(EVP_sha256(), post->secret, (int)strlen(post->secret),
              (const unsigned char *)signed_text, strlen(signed_text), digest, NULL))
        abort();
    char text[HEX_SIZE(sizeof digest)];
    hex_encode(text, digest, sizeof digest);
    auto_free char *value = xasprintf("t=%jd,v1=%s", now, text);
    http_headers_add(headers, "cubicle-signature", value);
}

static const struct http_response *exchange(struct http_client *client, const struct post *post,
                                            const struct target *target, struct error *err)
{
    auto_headers struct http_headers headers = {0};
    http_headers_add(&headers, "Content-Type", "application/json");
    http_headers_add(&headers, "User-Agent", "cubicle/" CUBE_VERSION);
    http_headers_add(&headers, "Connection", "close");
    http_headers_add(&headers, "e2b-webhook-id", post->webhook_id);
    http_headers_add(&headers, "e2b-delivery-id", post->delivery_id);
    add_e2b_signature(&headers, post);
    add_own_signature(&headers, post);
    size_t size = strlen(post->body);
    http_client_begin(client, "POST", target->authority, target->path, &headers, (int64_t)size);
    return http_client_write(client, post->body, size, err) && http_client_end(client, err)
               ? http_client_response(client, err)
               : NULL;
}

static void cut_off(evutil_socket_t fd, short events, void *transport)
{
    (void)fd, (void)events;
    transport_abort(transport);
}

bool post_send(const struct post *post, uint32_t *status, struct error *err)
{
    int64_t deadline = deadline_after(POST_TIMEOUT_MS * time_scale());
    struct target target;
    struct transport *transport =
        outbound_parse(post->url, &target, err) ? outbound_connect(&target, deadline, err) : NULL;
    if (!transport)
        return false;
    auto_http_client struct http_client *client = http_client_new(transport, TASK_FOREVER);

    /* A limit on each wait would let a receiver that drips bytes hold us for ever. */
    struct event *alarm = evtimer_new(loop_base(), cut_off, transport);
    struct timeval left = loop_interval(deadline_left(deadline));
    evtimer_add(alarm, &left);
    const struct http_response *response = exchange(client, post, &target, err);
    event_free(alarm);
    if (!response)
        return transport->aborted && error_set(err, ERROR_TIMEOUT, "it gave no reply in time");
    *status = (uint32_t)response->status;
    return response->status / 100 == 2 ||
           error_set(err, ERROR_UNAVAILABLE, "it answered with status %d%s", response->status,
                     response->status / 100 == 3 ? ", and redirects are not followed" : "");
}
