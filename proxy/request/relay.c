#include "proxy/request/relay.h"

#include <inttypes.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "common/cluster/member.h"
#include "common/http/forward.h"
#include "proxy/request/access.h"
#include "proxy/request/reuse.h"
#include "proxy/request/rewrite.h"
#include "proxy/route/directory.h"
#include "proxy/route/standby.h"
#include "proxy/route/upstream.h"

enum {
    /* A kept connection that fails later than this was not stale, but was cut in mid-request. */
    STALE_MS = 2000
};

struct visit {
    struct http_exchange *exchange;
    const struct http_request *request;
    struct address address;
    const char *path, *target; /* as the sandbox sees them */
    Cube__FileSignature url;
    bool is_signed;
    struct destination *destination;
    enum access access;
    struct upstream *upstream;
};

/* The proxy's own answers. The SDKs take a 502 to mean that the sandbox or its port is dead, and
 * tell which by its words, so a fault of the cluster's must have another status. */

static bool refuse(struct visit *visit, int status, const char *message, struct error *err)
{
    http_headers_clear(http_reply_headers(visit->exchange));
    http_set_header(visit->exchange, "Access-Control-Allow-Origin", "*");
    http_set_header(visit->exchange, "Cache-Control", "no-store");
    auto_json json_t *body = json_pack("{siso}", "code", status, "message", json_text(message));
    if (*visit->address.sandbox_id) {
        json_object_set_new(body, "sandboxId", json_string(visit->address.sandbox_id));
        json_object_set_new(body, "port", json_integer(visit->address.port));
    }
    return http_reply_json(visit->exchange, status, body, err);
}

static bool report(struct visit *visit, struct error *err)
{
    const char *id = visit->address.sandbox_id;
    log_debug("%s %s on port %u of '%s': %s", visit->request->method, visit->request->path,
              visit->address.port, id, err->message);
    if (http_status(visit->exchange) || err->code == ERROR_CANCELLED)
        return false;
    int status = 502;
    auto_free char *message = NULL;
    if (channel_port_closed(err))
        message = xasprintf("The sandbox is running but port is not open: nothing listens on %u",
                            visit->address.port);
    else if (err->code == ERROR_NOT_FOUND)
        message = xstrdup("The sandbox was not found");
    else if (!destination_at_fault(err))
        status = http_failure_status(visit->exchange, err);
    /* Only the way to the port has a time limit, so the request was not sent and may come again. */
    if (status == 504)
        status = 503;
    return refuse(visit, status, message ? message : err->message, err);
}

/* A browser leaves the headers that name the sandbox out of its preflight. They are no secret, and
 * the request that follows is checked. */
static bool allow_cross_origin(struct http_exchange *exchange, struct error *err)
{
    const char *asked = http_header(exchange, "Access-Control-Request-Headers");
    http_set_header(exchange, "Access-Control-Allow-Origin", "*");
    http_set_header(exchange, "Access-Control-Allow-Methods", "*");
    http_set_header(exchange, "Access-Control-Allow-Headers", asked ? asked : "*");
    http_set_header(exchange, "Access-Control-Max-Age", "7200");
    return http_reply(exchange, 204, NULL, NULL, 0, err);
}

/* Relative links resolve under the prefix only if it ends in a slash. */
static bool add_slash(struct visit *visit, struct error *err)
{
    auto_free char *location = xasprintf("%s/%s", visit->request->path, visit->target);
    http_set_header(visit->exchange, "Location", location);
    return http_reply(visit->exchange, 308, NULL, NULL, 0, err);
}

static char *query_text(struct http_exchange *exchange, const char *name)
{
    const char *value = http_query(exchange, name);
    return (char *)(value ? value : "");
}

static void read_signature(struct visit *visit)
{
    bool ssh = text_equal(visit->path, "/ssh");
    if (visit->address.port != CHANNEL_ENVD_PORT || !(ssh || text_equal(visit->path, "/files")))
        return;
    cube__file_signature__init(&visit->url);
    visit->url.path = query_text(visit->exchange, ssh ? "key" : "path");
    bool writing = text_equal(visit->request->method, "POST");
    visit->url.operation = ssh ? "ssh" : writing ? "write" : "read";
    visit->url.user = query_text(visit->exchange, "username");
    visit->url.expiration = query_text(visit->exchange, "signature_expiration");
    visit->url.signature = query_text(visit->exchange, "signature");
    visit->is_signed = *visit->url.signature;
}

static bool locate(struct visit *visit, struct error *err)
{
    char *id = visit->address.sandbox_id;
    if (!*id && !visit->is_signed)
        return error_set(err, ERROR_INVALID,
                         "the request names no sandbox: use the host PORT-ID.DOMAIN, the headers "
                         "E2b-Sandbox-Id and E2b-Sandbox-Port, or the path /sandbox/ID/PORT/");
    visit->destination = *id ? directory_find(id, err) : directory_find_signer(&visit->url, err);
    if (!visit->destination)
        return false;
    const Cube__Route *route = visit->destination->route;
    text_copy(id, sizeof(visit->address.sandbox_id), route->sandbox_id);
    visit->access =
        access_decide(route, visit->address.port, visit->request, visit->path,
                      visit->is_signed ? &visit->url : NULL, clock_wall_ms() / 1000, err);
    return visit->access != ACCESS_REFUSED;
}

static struct upstream *reach(struct visit *visit, const struct errand *errand, struct error *err)
{
    struct destination *destination = visit->destination;
    struct upstream *upstream = upstream_dial(errand, err);
    if (upstream || destination_at_fault(err))
        return upstream;
    /* It may have paused, ended or moved since its route was cached. */
    auto_free char *unreached =
        err->system_errno == EHOSTUNREACH ? xstrdup(destination->route->tunnel_address) : NULL;
    if (!directory_refresh(destination, visit->access != ACCESS_UNPROVEN, err) ||
        (unreached && text_equal(unreached, destination->route->tunnel_address)))
        return NULL;
    return upstream_dial(errand, err);
}

static void adjust_reply(struct http_exchange *exchange, int status, void *argument)
{
    const struct visit *visit = argument;
    upstream_answered(visit->upstream);
    if (status / 100 == 3 || status == 201)
        rewrite_location(visit->request, &visit->address, http_reply_headers(exchange));
}

/* The connection was made and then gave no reply. */
static bool explain_silence(struct visit *visit, struct error *err)
{
    struct error lookup = {0};
    if (!directory_refresh(visit->destination, false, &lookup) && lookup.code == ERROR_NOT_FOUND) {
        *err = lookup;
        return false;
    }
    /* A connection to another machine may have been lost on the way. */
    if (peer_is_url(visit->destination->route->tunnel_address)) {
        http_client_free(destination_dial(visit->destination, CHANNEL_ENVD_PORT, &lookup));
        if (lookup.system_errno == EHOSTUNREACH)
            return error_set(err, ERROR_UNAVAILABLE, "%s", lookup.message);
    }
    return destination_blame(visit->address.port, err);
}

/* Takes over the connection. */
static bool pass_on(struct visit *visit, const struct errand *errand, struct upstream *connection,
                    struct error *err)
{
    auto_upstream struct upstream *upstream = visit->upstream = connection;
    auto_headers struct http_headers headers = {0};
    rewrite_headers(visit->request, &visit->address, &headers);
    auto_free char *host = rewrite_host(visit->request, visit->destination->route, errand->port);
    struct http_forward forward = {host, visit->target, &headers, adjust_reply, .context = visit};
    if (!http_forward(visit->exchange, upstream_client(upstream), &forward, err))
        return false;
    if (errand->port == CHANNEL_ENVD_PORT || forward.may_follow)
        upstream_keep(take_pointer(&upstream), errand);
    return true;
}

static bool still_unanswered(const struct visit *visit, const struct error *err)
{
    return !http_status(visit->exchange) && !http_body_fault(visit->exchange) &&
           err->code != ERROR_CANCELLED;
}

static bool carry(struct visit *visit, struct error *err)
{
    auto_free char *sender = reuse_sender(visit->request, visit->destination->route, visit->access);
    struct errand errand = {visit->exchange, visit->destination, visit->address.port, sender,
                            reuse_may_repeat(visit->request)};
    /* The SDKs ask /health whether the sandbox lives, which only its node can say for sure. */
    bool asks_node = errand.port == CHANNEL_ENVD_PORT && text_equal(visit->path, "/health");
    struct upstream *upstream = asks_node ? NULL : upstream_take(&errand);
    if (upstream) {
        int64_t stale_until = deadline_after(STALE_MS * time_scale());
        if (pass_on(visit, &errand, upstream, err))
            return true;
        if (!still_unanswered(visit, err))
            return false;
        if (!errand.repeatable || deadline_left(stale_until) == 0)
            return explain_silence(visit, err);
        *err = (struct error){0};
    }
    if (!(upstream = reach(visit, &errand, err)))
        return false;
    return pass_on(visit, &errand, upstream, err) ||
           (still_unanswered(visit, err) && explain_silence(visit, err));
}

static bool carry_within_limit(struct visit *visit, const struct relay *relay, struct error *err)
{
    struct destination *destination = visit->destination;
    int64_t *active = visit->access == ACCESS_OWNER    ? &destination->owner_requests
                      : visit->access == ACCESS_PUBLIC ? &destination->public_requests
                                                       : &destination->unproven_requests;
    if (*active >= relay->max_requests)
        return error_set(err, ERROR_QUOTA, "the sandbox has %" PRId64 " requests in progress",
                         *active);
    ++*active;
    bool carried = carry(visit, err);
    --*active;
    return carried;
}

static bool asks_about_proxy(const struct visit *visit)
{
    return !*visit->address.sandbox_id &&
           (text_equal(visit->path, "/health") || text_equal(visit->path, "/ready"));
}

static bool report_health(struct visit *visit, struct error *err)
{
    if (text_equal(visit->path, "/ready") &&
        !(rpc_client_connected(member_scheduler()) && standby_ready()))
        return refuse(visit, 503, "the scheduler is not reachable", err);
    return http_reply(visit->exchange, 204, NULL, NULL, 0, err);
}

bool relay_handle(struct http_exchange *exchange, void *context, struct error *err)
{
    const struct http_request *request = http_request(exchange);
    struct visit visit = {.exchange = exchange, .request = request};
    if (!address_of_request(request, &visit.address, err))
        return report(&visit, err);
    visit.path = request->path + visit.address.prefix_length;
    visit.target = request->target + visit.address.prefix_length;
    if (!*visit.path)
        return add_slash(&visit, err);
    if (!*visit.address.sandbox_id && text_equal(request->method, "OPTIONS"))
        return allow_cross_origin(exchange, err);
    if (asks_about_proxy(&visit))
        return report_health(&visit, err);
    read_signature(&visit);

    bool carried = locate(&visit, err) && carry_within_limit(&visit, context, err);
    directory_release(visit.destination);
    return carried || report(&visit, err);
}
