#include "api-gw/frame/route.h"

#include "api-gw/frame/audit.h"
#include "api-gw/frame/auth.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/rate.h"
#include "common/base/text.h"
#include "common/http/router.h"
#include "common/loop/slots.h"
#include "common/metrics/metric.h"

enum {
    LISTS_AT_ONCE = 32,
    LIST_WAIT_MS = 20000,
    /* As text, and in the message that it was made from. */
    REPLY_COPIES = 2,
    /* An overloaded gateway must not fill the disk too. */
    WARNINGS_A_SECOND = 20,
};

static const struct api_route **routes;
static size_t route_count;
static struct slots lists = {.limit = LISTS_AT_ONCE};

void api_add_routes(const struct api_route *added, size_t count)
{
    for (size_t i = 0; i < count; i++)
        array_append(routes, route_count, &added[i]);
}

static bool takes_method(const struct api_route *route, const char *method)
{
    return text_equal(route->method, method) ||
           (text_equal(method, "HEAD") && text_equal(route->method, "GET"));
}

/* Of two patterns that fit one path, the one that stays literal for longer. '{' sorts after the
 * characters that paths are made of. */
static bool is_more_literal(const struct api_route *route, const struct api_route *than)
{
    return strcmp(route->path, than->path) < 0;
}

/* `allowed` gets the methods that the path has. */
static const struct api_route *find_route(struct http_exchange *exchange, char *allowed,
                                          size_t size)
{
    const struct api_route *best = NULL;
    for (size_t i = 0; i < route_count; i++) {
        const struct api_route *route = routes[i];
        if (!http_match(exchange, route->path))
            continue;
        size_t used = strlen(allowed);
        if (!strstr(allowed, route->method))
            text_format(allowed + used, size - used, "%s%s", used ? ", " : "", route->method);
        if (takes_method(route, http_request(exchange)->method) &&
            (!best || is_more_literal(route, best)))
            best = route;
    }
    return best && http_match(exchange, best->path) ? best : NULL;
}

static void give_slot_back(struct api_request *request)
{
    if (request->has_slot)
        slots_give_back(&lists, request->team);
    request->has_slot = false;
}

static bool handle(struct api_request *request, struct error *err)
{
    const struct api_route *route = request->route;
    if (route->body == API_JSON) {
        request->body = http_read_json(request->http, API_BODY_MAX, err);
        if (!request->body)
            return false;
        if (!json_is_object(request->body))
            return error_set(err, ERROR_INVALID, "the body must be a JSON object");
    }
    if (route->body == API_LIST &&
        !(request->has_slot = slots_take(&lists, request->team, LIST_WAIT_MS * time_scale())))
        return error_set(err, ERROR_UNAVAILABLE, "too many lists are being asked for");
    bool handled = route->handle(request, err);
    give_slot_back(request);
    return handled;
}

static bool admit_and_handle(struct api_request *request, struct identity *caller,
                             struct error *err)
{
    if (request->route->access == API_PUBLIC)
        return handle(request, err);
    if (!auth_admit(request->http, request->route->access, caller, err))
        return false;
    request->access = caller->access;
    bool handled = handle(request, err);
    auth_leave(caller);
    return handled;
}

static void count(const struct api_route *route, int status, int64_t began_ns)
{
    METRIC(requests, COUNTER, "cube_api_requests_total", "Answered requests.", "method", "route",
           "status");
    METRIC(times, HISTOGRAM, "cube_api_request_seconds", "How long they took.", "method", "route");
    char code[16];
    text_format(code, sizeof code, "%d", status);
    metric_add(&requests, 1, LABELS(route->method, route->path, code));
    metric_time(&times, began_ns, LABELS(route->method, route->path));
}

static bool run_route(const struct api_route *route, struct http_exchange *exchange,
                      struct error *err)
{
    int64_t began = clock_monotonic_ns();
    struct identity caller = {.access = API_PUBLIC};
    struct api_request request = {
        .http = exchange, .team = caller.team, .route = route, .caller = &caller};
    bool ok = admit_and_handle(&request, &caller, err);
    int status = ok ? http_status(exchange) : http_failure_status(exchange, err);
    status = status ? status : 204;
    audit_answer(&request, status, NULL, ok ? NULL : err->message);
    count(route, status, began);
    json_decref(request.body);
    return ok;
}

static bool dispatch(struct http_exchange *exchange, struct error *err)
{
    const struct http_request *request = http_request(exchange);
    char allowed[64] = "";
    const struct api_route *route = find_route(exchange, allowed, sizeof allowed);
    if (route)
        return run_route(route, exchange, err);
    if (!*allowed)
        return error_set(err, ERROR_NOT_FOUND, "this server has no route %s %.200s",
                         request->method, request->path);
    http_set_header(exchange, "Allow", allowed);
    auto_free char *message = xasprintf("this path takes %s, not %s", allowed, request->method);
    return http_reply_error(exchange, 405, message, err);
}

bool api_serve(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    char id[17];
    random_hex(id, sizeof id);
    log_set_request_id(id);
    http_set_header(exchange, "X-Request-ID", id);
    http_set_header(exchange, "Cache-Control", "no-store");

    const struct http_request *request = http_request(exchange);
    int64_t began = clock_monotonic_ms();
    bool ok = dispatch(exchange, err);
    int status = ok ? http_status(exchange) : http_failure_status(exchange, err);
    static struct rate warnings;
    bool notable = !ok && status >= 500 &&
                   (status != 503 || rate_take(&warnings, WARNINGS_A_SECOND, clock_monotonic_ns()));
    log_write(notable ? LOG_LEVEL_WARN : LOG_LEVEL_DEBUG, "%s %.200s: %d in %jd ms%s%s",
              request->method, request->path, status, (intmax_t)(clock_monotonic_ms() - began),
              ok ? "" : ": ", ok ? "" : err->message);
    return ok;
}

const char *api_param(const struct api_request *request, const char *name)
{
    return http_param(request->http, name);
}

const char *api_query(const struct api_request *request, const char *name)
{
    return http_query(request->http, name);
}

const char *api_header(const struct api_request *request, const char *name)
{
    return http_header(request->http, name);
}

bool api_query_int(const struct api_request *request, const char *name, int64_t min, int64_t max,
                   int64_t *value, struct error *err)
{
    const char *text = api_query(request, name);
    return !text || text_to_int(text, min, max, value) ||
           error_set(err, ERROR_INVALID, "%s must be a whole number from %jd to %jd", name,
                     (intmax_t)min, (intmax_t)max);
}

void api_reply_header(struct api_request *request, const char *name, const char *value)
{
    http_set_header(request->http, name, value);
}

bool api_reply(struct api_request *request, int status, json_t *body)
{
    audit_answer(request, status, body, NULL);
    auto_free char *text = body ? json_dumps(body, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    size_t size = text ? strlen(text) : 0;
    struct error err;
    bool unwritable = body && !text;
    json_decref(body);
    give_slot_back(request);
    /* The work is done whether or not the client is still there to hear of it. */
    if (unwritable)
        http_reply_error(request->http, 500, "the reply cannot be written as JSON", NULL);
    else if (!http_reserve(request->http, size * REPLY_COPIES, &err) &&
             text_equal(http_request(request->http)->method, "GET"))
        http_reply_error(request->http, 503, err.message, NULL);
    else
        http_reply(request->http, status, text ? "application/json" : NULL, text ? text : "", size,
                   NULL);
    return true;
}

json_t *api_error_json(const struct error *err)
{
    return json_pack("{si so}", "code", error_http_status(err->code), "message",
                     json_text(err->message));
}
