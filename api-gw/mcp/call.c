#include "api-gw/mcp/call.h"

#include <sys/socket.h>

#include "api-gw/frame/route.h"
#include "api-gw/mcp/parse.h"
#include "api-gw/mcp/proxy.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/http/tcp.h"
#include "common/http/url.h"
#include "common/loop/loop.h"

enum {
    REPLY_MAX = 8 << 20,
    REFUSAL_MAX = 64 << 10,
    /* For a sandbox to make any progress. Its streams send a keep-alive more often. */
    STALL_TIMEOUT_MS = 300000,
    /* The least life that a sandbox has after a call. Connecting never shortens it. */
    CONNECT_SECONDS = 60,
    /* What the SDKs give one that they resume. */
    RESUME_SECONDS = 300,
};

void call_clear(struct call *call)
{
    json_decref(output_finish(&call->output));
    json_decref(take_pointer(&call->sandbox));
}

void call_cancel(struct call *call)
{
    call->cancelled = true;
    if (call->stream)
        transport_abort(call->stream);
}

const char *call_text(const struct call *call, const char *name)
{
    return json_get_text(call->arguments, name);
}

static void describe_refusal(struct http_client *client, int status, struct error *err)
{
    enum error_code code = status == 503 ? ERROR_UNAVAILABLE : ERROR_INVALID;
    auto_free char *text = http_client_read_all(client, REFUSAL_MAX, NULL, NULL);
    auto_json json_t *body = text ? parse_bounded(text, 0, NULL) : NULL;
    const char *message = body ? json_get_text(body, "message") : text;
    error_format(err, code, "%s (HTTP %d)", text_empty(message) ? "refused" : message, status);
}

static const struct http_response *send_request(struct http_client *client,
                                                const struct port_request *request,
                                                struct http_headers *headers, struct error *err)
{
    auto_free char *json = request->json ? json_dumps(request->json, JSON_COMPACT) : NULL;
    size_t size = json ? strlen(json) : request->size;
    if (json || request->content_type)
        http_headers_add(headers, "Content-Type",
                         json ? "application/json" : request->content_type);
    if (request->header[0])
        http_headers_add(headers, request->header[0], request->header[1]);
    http_client_begin(client, request->method, "localhost", request->target, headers,
                      (int64_t)size);
    /* A server may refuse a body, and say why, before it has read all of it. */
    if (http_client_write(client, json ? json : request->data, size, NULL))
        http_client_end(client, NULL);
    const struct http_response *response = http_client_response(client, err);
    if (!response || response->status / 100 == 2)
        return response;
    describe_refusal(client, response->status, err);
    return NULL;
}

static bool read_json(struct http_client *client, json_t **reply, struct error *err)
{
    auto_free char *text = http_client_read_all(client, REPLY_MAX, NULL, err);
    return text && (!reply || (*reply = parse_bounded(text, 0, err)) ||
                    error_prefix(err, "read the reply"));
}

/* A connection to our own API, on behalf of a client at `peer`. */
struct inner_link {
    struct transport *transport;
    char peer[TCP_ADDRESS_SIZE];
};

static bool handle_inside(struct http_exchange *exchange, void *link, struct error *err)
{
    /* For the audit log. */
    ((struct http_request *)http_request(exchange))->peer = ((struct inner_link *)link)->peer;
    return api_serve(exchange, NULL, err);
}

static void serve_inside(void *argument)
{
    auto_free struct inner_link *link = argument;
    static struct http_server *server;
    if (!server)
        server = http_server_new(handle_inside, NULL, NULL);
    http_server_serve(server, link->transport, link);
}

bool call_api(const struct call *call, const char *method, const char *path, json_t *body,
              json_t **reply, struct error *err)
{
    static const char *const credentials[] = {"X-API-Key", "Authorization"};
    auto_json json_t *owned = body;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return error_from_errno(err, "call the API");
    struct inner_link link = {.transport = transport_new(ends[0])};
    text_copy(link.peer, sizeof link.peer, http_request(call->exchange)->peer);
    task_start(serve_inside, xmemdup(&link, sizeof link));
    auto_http_client struct http_client *client =
        http_client_new(transport_new(ends[1]), TASK_FOREVER);

    auto_headers struct http_headers headers = {0};
    for (size_t i = 0; i < ARRAY_SIZE(credentials); i++)
        if (http_header(call->exchange, credentials[i]))
            http_headers_add(&headers, credentials[i], http_header(call->exchange, credentials[i]));
    struct port_request request = {.method = method, .target = path, .json = owned};
    return send_request(client, &request, &headers, err) && read_json(client, reply, err);
}

bool call_sandbox_api(const struct call *call, const char *method, const char *suffix, json_t *body,
                      json_t **reply, struct error *err)
{
    auto_free char *id = url_encode(call_text(call, "sandbox_id"));
    auto_free char *path = xasprintf("/sandboxes/%s%s", id, suffix);
    return call_api(call, method, path, body, reply, err);
}

bool call_connect(struct call *call, struct error *err)
{
    if (call->sandbox)
        return true;
    auto_json json_t *info = NULL;
    if (!call_sandbox_api(call, "GET", "", NULL, &info, err))
        return false;
    bool paused = text_equal(json_get_text(info, "state"), "paused");
    return call_sandbox_api(call, "POST", "/connect",
                            json_pack("{si}", "timeout", paused ? RESUME_SECONDS : CONNECT_SECONDS),
                            &call->sandbox, err);
}

static void address_sandbox(const struct call *call, int port, struct http_headers *headers)
{
    auto_free char *number = xasprintf("%d", port);
    const char *traffic_token = json_get_text(call->sandbox, "trafficAccessToken");
    http_headers_add(headers, "E2b-Sandbox-Id", json_get_text(call->sandbox, "sandboxID"));
    http_headers_add(headers, "E2b-Sandbox-Port", number);
    http_headers_add(headers, "X-Access-Token", json_get_text(call->sandbox, "envdAccessToken"));
    if (*traffic_token)
        http_headers_add(headers, "E2b-Traffic-Access-Token", traffic_token);
    if (!*call_text(call, "user"))
        return;
    auto_free char *login = xasprintf("%s:", call_text(call, "user"));
    auto_free char *basic = xmalloc(strlen("Basic ") + BASE64_SIZE(strlen(login)));
    base64_encode(stpcpy(basic, "Basic "), login, strlen(login));
    http_headers_add(headers, "Authorization", basic);
}

struct http_client *call_port(struct call *call, const struct port_request *request,
                              const struct http_response **response, struct error *err)
{
    struct transport *transport = call_connect(call, err) ? proxy_dial(err) : NULL;
    if (!transport)
        return NULL;
    auto_http_client struct http_client *client =
        http_client_new(transport, STALL_TIMEOUT_MS * time_scale());
    auto_headers struct http_headers headers = {0};
    address_sandbox(call, request->port, &headers);
    const struct http_response *head = send_request(client, request, &headers, err);
    if (response)
        *response = head;
    return head ? take_pointer(&client) : NULL;
}

bool call_envd(struct call *call, const char *method, json_t *message, json_t **reply,
               struct error *err)
{
    auto_json json_t *owned = message;
    struct port_request request = {CALL_ENVD_PORT, "POST", method, .json = owned};
    auto_http_client struct http_client *client = call_port(call, &request, NULL, err);
    return client && read_json(client, reply, err);
}

static void on_time_out(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct call *call = argument;
    call->timed_out = true;
    transport_abort(call->stream);
}

bool call_follow(struct call *call, struct http_client *client, int64_t seconds,
                 bool (*follow)(void *context, struct error *err), void *context, struct error *err)
{
    struct timeval limit = loop_interval(seconds * 1000);
    struct event *timer = evtimer_new(loop_base(), on_time_out, call);
    if (!timer || evtimer_add(timer, &limit) < 0)
        abort();
    call->stream = http_client_transport(client);
    bool followed = !call->cancelled && follow(context, err);
    call->stream = NULL;
    event_free(timer);
    if (!followed && call->cancelled)
        return error_set(err, ERROR_CANCELLED, "the call was cancelled");
    if (!followed && call->timed_out)
        return error_set(err, ERROR_TIMEOUT, "it was stopped after its time-out of %jd s",
                         (intmax_t)seconds);
    return followed;
}
