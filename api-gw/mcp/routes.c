#include "api-gw/mcp/routes.h"

#include "api-gw/frame/audit.h"
#include "api-gw/frame/route.h"
#include "api-gw/mcp/protocol.h"
#include "api-gw/mcp/settings.h"
#include "common/base/alloc.h"
#include "common/base/random.h"
#include "common/base/text.h"

#define EVENTS_TYPE "text/event-stream"
#define SESSION_HEADER "Mcp-Session-Id"

enum {
    MESSAGE_MAX = 8 << 20,
    BATCH_MAX = 16,
    HEARTBEAT_MS = 2000,
    SESSION_SIZE = 33,
};

/* A POST that is being served. */
struct post {
    LIST_ENTRY(post) link;
    struct api_request *request;
    /* How a reply that has begun goes on. */
    enum {
        REPLY_NOT_BEGUN,
        REPLY_JSON,
        REPLY_EVENTS
    } reply;
    bool is_batch;
    bool has_place; /* among the calls in progress */
    /* The message whose tool is running, if any. */
    const struct decision *decision;
    struct call call;
    json_t *result;
    struct task_signal done;
};

static LIST_HEAD(, post) posts;

static bool send_message(struct post *post, const json_t *message)
{
    auto_free char *json = json_dumps(message, JSON_COMPACT);
    auto_free char *text = xasprintf(post->reply == REPLY_EVENTS ? "data: %s\n\n" : "%s", json);
    return http_write(post->request->http, text, strlen(text), NULL);
}

/* Keeps the client, and whatever is between us, from giving up on a long call. Clients limit the
 * size of an event, so one that asked for no progress gets white space before its JSON. */
static bool send_heartbeat(struct post *post, int beat)
{
    struct http_exchange *http = post->request->http;
    json_t *token = post->decision->progress_token;
    if (post->reply == REPLY_NOT_BEGUN) {
        bool events = token && !post->is_batch &&
                      http_headers_has_token(&http_request(http)->headers, "Accept", EVENTS_TYPE);
        post->reply = events ? REPLY_EVENTS : REPLY_JSON;
        http_set_header(http, "Content-Type", events ? EVENTS_TYPE : "application/json");
        http_set_header(http, "X-Accel-Buffering", "no");
        http_begin(http, 200, HTTP_LENGTH_UNKNOWN);
    }
    if (post->reply == REPLY_JSON)
        return http_write(http, " ", 1, NULL);
    const char *progress = post->call.progress;
    auto_json json_t *notice =
        json_pack("{ss ss s{sO si so*}}", "jsonrpc", "2.0", "method", "notifications/progress",
                  "params", "progressToken", token, "progress", beat, "message",
                  *progress ? json_text(progress) : NULL);
    return send_message(post, notice);
}

static void run_tool(void *argument)
{
    struct post *post = argument;
    post->result = tools_run(post->decision->tool, &post->call);
    task_signal_notify(&post->done);
}

static void on_disconnect(void *call)
{
    call_cancel(call);
}

static json_t *await_tool(struct post *post, const struct decision *decision)
{
    struct http_exchange *http = post->request->http;
    post->decision = decision;
    post->call = (struct call){.exchange = http, .arguments = decision->arguments};
    http_on_disconnect(http, on_disconnect, &post->call);
    task_start(run_tool, post);
    for (int beat = 1; !post->result; beat++)
        if (!task_signal_wait(&post->done, HEARTBEAT_MS) && !post->call.cancelled &&
            !send_heartbeat(post, beat))
            call_cancel(&post->call);
    http_on_disconnect(http, NULL, NULL);
    post->decision = NULL;
    call_clear(&post->call);
    auto_json json_t *response = protocol_result(decision, take_pointer(&post->result));
    if (!post->call.cancelled)
        return take_pointer(&response);
    /* Only a stream can end without a response. */
    return post->reply == REPLY_EVENTS
               ? NULL
               : protocol_error(decision->id, error_http_status(ERROR_CANCELLED), "cancelled");
}

/* A session holds no state. Its id only keeps apart the request ids of one team's clients. */
static void cancel(const struct api_request *request, const json_t *id)
{
    const char *session = api_header(request, SESSION_HEADER);
    struct post *post;
    LIST_FOREACH (post, &posts, link) {
        const char *theirs = api_header(post->request, SESSION_HEADER);
        if (post->decision && session && theirs && text_equal_secret(session, theirs) &&
            text_equal(post->request->team, request->team) && json_equal(post->decision->id, id))
            call_cancel(&post->call);
    }
}

static bool take_place(struct post *taker, struct error *err)
{
    if (taker->has_place)
        return true;
    const char *team = taker->request->team;
    int64_t all = 0, own = 0;
    const struct post *post;
    LIST_FOREACH (post, &posts, link) {
        all += post->has_place;
        own += post->has_place && text_equal(post->request->team, team);
    }
    if (own >= mcp_settings.max_team_calls)
        return error_set(err, ERROR_QUOTA, "team %s already has %jd MCP calls in progress", team,
                         (intmax_t)own);
    taker->has_place = all < mcp_settings.max_calls;
    return taker->has_place ||
           error_set(err, ERROR_UNAVAILABLE, "the gateway already has %jd MCP calls in progress",
                     (intmax_t)all);
}

/* An entry for each call as it begins, and none for other messages. Arguments may be secret. */
static void audit_call(const struct api_request *request, const json_t *message,
                       const struct decision *decision)
{
    auto_json json_t *detail =
        json_pack("{sO sO*}", "tool", json_object_get(json_object_get(message, "params"), "name"),
                  "sandboxID", json_object_get(decision->arguments, "sandbox_id"));
    struct api_request entry = *request;
    entry.audit.detail = detail;
    entry.audit.done = false;
    audit_answer(&entry, 200, NULL, NULL);
}

/* The response to one message, or NULL. */
static json_t *respond(struct post *post, json_t *message, int *status)
{
    struct decision decision =
        protocol_decide(message, &http_request(post->request->http)->headers);
    *status = decision.status;
    if (decision.cancelled_id)
        cancel(post->request, decision.cancelled_id);
    if (decision.opens_session) {
        char session[SESSION_SIZE];
        random_hex(session, sizeof session);
        api_reply_header(post->request, SESSION_HEADER, session);
    }
    if (!decision.tool)
        return decision.reply;
    struct error err;
    if (!take_place(post, &err))
        return protocol_error(decision.id, error_http_status(err.code), err.message);
    audit_call(post->request, message, &decision);
    return await_tool(post, &decision);
}

/* Only the revision 2025-03-26 has batches, and its clients need not name it. */
static bool is_batch(const struct api_request *request, const json_t *body)
{
    const char *version = api_header(request, "MCP-Protocol-Version");
    return json_array_size(body) > 0 && json_array_size(body) <= BATCH_MAX &&
           (!version || text_equal(version, "2025-03-26"));
}

static json_t *respond_to_batch(struct post *post, const json_t *batch)
{
    auto_json json_t *responses = json_array();
    post->is_batch = true;
    for (size_t i = 0; i < json_array_size(batch) && !http_disconnected(post->request->http); i++) {
        int status;
        json_array_append_new(responses, respond(post, json_array_get(batch, i), &status));
    }
    return json_array_size(responses) > 0 ? take_pointer(&responses) : NULL;
}

static bool serve_post(struct post *post, struct error *err)
{
    struct api_request *request = post->request;
    /* A short message, such as a cancellation, gets through when there is no place left. */
    int64_t length = http_request(request->http)->length;
    if ((length == HTTP_LENGTH_UNKNOWN || length > API_BODY_MAX) && !take_place(post, err))
        return false;
    size_t size;
    auto_free char *text = http_read_all(request->http, MESSAGE_MAX, &size, err);
    if (!text)
        return false;
    if (!http_admit_json(request->http, text, size, err))
        return err->code == ERROR_INVALID &&
               api_reply(request, 400, protocol_error(NULL, RPC_PARSE_ERROR, err->message));
    json_error_t failure;
    auto_json json_t *body = json_loadb(text, size, JSON_DECODE_ANY, &failure);
    if (!body)
        return api_reply(request, 400, protocol_error(NULL, RPC_PARSE_ERROR, failure.text));

    int status = 200;
    auto_json json_t *response =
        is_batch(request, body) ? respond_to_batch(post, body) : respond(post, body, &status);
    if (post->reply == REPLY_NOT_BEGUN)
        return api_reply(request, response ? status : 202, json_incref(response));
    if (response)
        send_message(post, response);
    return true;
}

/* An origin like the request's own Host proves nothing: DNS rebinding gives a page just that. */
static bool check_origin(const struct api_request *request, struct error *err)
{
    const char *origin = api_header(request, "Origin");
    for (size_t i = 0; origin && i < mcp_settings.origins.count; i++)
        if (strcasecmp(origin, mcp_settings.origins.items[i]) == 0)
            return true;
    return !origin ||
           error_set(err, ERROR_FORBIDDEN, "the origin %.200s is not in [mcp] origins", origin);
}

static bool handle_post(struct api_request *request, struct error *err)
{
    if (!check_origin(request, err))
        return false;
    request->audit.done = true;
    struct post post = {.request = request};
    LIST_INSERT_HEAD(&posts, &post, link);
    bool served = serve_post(&post, err);
    LIST_REMOVE(&post, link);
    return served;
}

void mcp_routes_add(void)
{
    static const struct api_route routes[] = {
        {"POST", "/mcp", API_READ, API_STREAM, handle_post},
    };
    api_add_routes(routes, ARRAY_SIZE(routes));
}
