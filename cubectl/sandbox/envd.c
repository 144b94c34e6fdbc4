#include "cubectl/sandbox/envd.h"

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/text.h"
#include "cubectl/frame/client.h"
#include "cubectl/sandbox/dial.h"

enum {
    ENVD_PORT = 49983,
    /* The least that connecting takes; it never shortens a sandbox's life. */
    CONNECT_SECONDS = 60,
    /* What the SDKs give one that they resume. */
    RESUME_SECONDS = 300,
    REPLY_MAX = 1 << 20,
};

bool envd_open(struct envd *envd, const char *id, const char *user, struct error *err)
{
    auto_json json_t *sandbox = NULL;
    auto_json json_t *info = NULL;
    auto_free char *info_path = client_path("/sandboxes/%s", id);
    if (!client_call("GET", info_path, NULL, &info, err))
        return false;
    bool paused = text_equal(json_get_text(info, "state"), "paused");
    auto_json json_t *connection =
        json_pack("{si}", "timeout", paused ? RESUME_SECONDS : CONNECT_SECONDS);
    auto_free char *path = client_path("/v2/sandboxes/%s/connect", id);
    if (!client_call("POST", path, connection, &sandbox, err))
        return false;
    *envd = (struct envd){
        .id = xstrdup(json_get_text(sandbox, "sandboxID")),
        .url = client_sandbox_url(sandbox, ENVD_PORT),
        .token = xstrdup(json_get_text(sandbox, "envdAccessToken")),
        .authority = xstrdup(client_authority()),
        .user = user,
    };
    return true;
}

void envd_close(struct envd *envd)
{
    free(envd->id);
    free(envd->url);
    free(envd->token);
    free(envd->authority);
    http_client_free(envd->idle);
}

static void identify(const struct envd *envd, struct http_headers *headers)
{
    auto_free char *port = xasprintf("%d", ENVD_PORT);
    http_headers_add(headers, "E2b-Sandbox-Id", envd->id);
    http_headers_add(headers, "E2b-Sandbox-Port", port);
    if (*envd->token)
        http_headers_add(headers, "X-Access-Token", envd->token);
    if (!envd->user)
        return;
    auto_free char *login = xasprintf("%s:", envd->user);
    auto_free char *encoded = xmalloc(BASE64_SIZE(strlen(login)));
    base64_encode(encoded, login, strlen(login));
    auto_free char *basic = xasprintf("Basic %s", encoded);
    http_headers_add(headers, "Authorization", basic);
}

/* On `client`, or on a new connection if that is NULL. */
static struct http_client *begin(const struct envd *envd, struct http_client *client,
                                 const char *method, const char *target,
                                 struct http_headers *headers, int64_t length, struct error *err)
{
    if (!client) {
        struct transport *transport = dial_url(envd->url, envd->authority, err);
        if (!transport)
            return NULL;
        client = http_client_new(transport, TASK_FOREVER);
    }
    const char *scheme_end = strstr(envd->url, "://");
    auto_free char *host = xstrdup(scheme_end ? scheme_end + 3 : envd->url);
    if (text_ends_with(host, "/"))
        host[strlen(host) - 1] = '\0';
    char *prefix = host + strcspn(host, "/");
    auto_free char *path = xasprintf("%s%s", prefix, target);
    *prefix = '\0';
    identify(envd, headers);
    http_client_begin(client, method, host, path, headers, length);
    return client;
}

struct http_client *envd_begin(const struct envd *envd, const char *method, const char *target,
                               const char *content_type, int64_t length, struct error *err)
{
    auto_headers struct http_headers headers = {0};
    if (content_type)
        http_headers_add(&headers, "Content-Type", content_type);
    return begin(envd, NULL, method, target, &headers, length, err);
}

static json_t *read_json(struct http_client *client, struct error *err)
{
    auto_free char *text = http_client_read_all(client, REPLY_MAX, NULL, err);
    json_t *body = text ? json_loads(text, 0, NULL) : NULL;
    return text && !body ? json_null() : body;
}

static bool await_status(const struct envd *envd, struct http_client *client, int wanted,
                         struct error *err)
{
    const struct http_response *response = http_client_response(client, err);
    if (!response)
        return error_prefix(err, "sandbox %s gave no reply", envd->id);
    int status = response->status;
    if (status / 100 == wanted / 100)
        return true;
    auto_json json_t *body = read_json(client, NULL);
    const char *message = json_get_text(body, "message");
    if (status == 502 && text_equal(message, "The sandbox was not found"))
        return error_set(err, ERROR_UNAVAILABLE, "sandbox %s has ended or is paused", envd->id);
    if (status == 404 && text_after(message, "there is no route"))
        return error_set(err, ERROR_UNSUPPORTED,
                         "the agent of sandbox %s is too old for this; rebuild its template",
                         envd->id);
    return *message ? error_set(err, client_error_code(status), "%s", message)
                    : error_set(err, client_error_code(status), "the proxy answered %d", status);
}

bool envd_accepted(const struct envd *envd, struct http_client *client, struct error *err)
{
    return await_status(envd, client, 200, err);
}

bool envd_call(struct envd *envd, const char *target, const json_t *body, json_t **reply,
               struct error *err)
{
    auto_http_client struct http_client *client = take_pointer(&envd->idle);
    if (client && !http_client_reusable(client))
        http_client_free(take_pointer(&client));
    auto_free char *text = body ? json_dumps(body, JSON_COMPACT) : xstrdup("");
    auto_headers struct http_headers headers = {0};
    http_headers_add(&headers, "Content-Type", "application/json");
    client =
        begin(envd, client, body ? "POST" : "GET", target, &headers, (int64_t)strlen(text), err);
    if (!client || !http_client_write(client, text, strlen(text), err) ||
        !http_client_end(client, err) || !envd_accepted(envd, client, err))
        return false;
    auto_json json_t *answer = read_json(client, err);
    if (!answer)
        return false;
    if (!envd->idle)
        envd->idle = take_pointer(&client);
    if (reply)
        *reply = take_pointer(&answer);
    return true;
}

struct http_client *envd_upgrade(const struct envd *envd, const char *target, struct error *err)
{
    auto_headers struct http_headers headers = {0};
    http_headers_add(&headers, "Connection", "Upgrade");
    http_headers_add(&headers, "Upgrade", "tcp");
    auto_http_client struct http_client *client =
        begin(envd, NULL, "GET", target, &headers, 0, err);
    bool upgraded = client && http_client_end(client, err) && await_status(envd, client, 101, err);
    return upgraded ? take_pointer(&client) : NULL;
}
