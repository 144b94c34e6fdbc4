#include "vswitch/egress/inspect.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/http/forward.h"
#include "common/http/secure.h"
#include "vswitch/egress/credentials.h"
#include "vswitch/egress/greeting.h"
#include "vswitch/egress/trust.h"

enum {
    REQUESTS_PER_SANDBOX = 256,
    /* A model may think for long before the first byte of its reply. */
    STALL_TIMEOUT_MS = 3600 * 1000,
    STATUS_MISDIRECTED = 421,
    STATUS_BAD_GATEWAY = 502,
};

struct inspection {
    struct relayed *relayed;
    bool tls;
    struct http_client *idle; /* a connection to the server that can be used again */
};

static struct http_client *take_upstream(struct inspection *inspection, struct error *err)
{
    auto_http_client struct http_client *idle = take_pointer(&inspection->idle);
    if (idle && http_client_reusable(idle))
        return take_pointer(&idle);
    const struct route *route = &inspection->relayed->route;
    auto_transport struct transport *server = route_connect(inspection->relayed->port, route, err);
    if (!server || (inspection->tls && !trust_connect(server, route->name, "", err)))
        return NULL;
    return http_client_new(take_pointer(&server), STALL_TIMEOUT_MS);
}

/* What one request's reply must not give away. */
struct concealment {
    struct echo_secrets secrets;
    struct mask mask;
};

static void concealment_clear(struct concealment *concealment)
{
    echo_secrets_clear(&concealment->secrets);
    mask_clear(&concealment->mask);
}

static void conceal_in_head(struct http_exchange *exchange, int status, void *concealment)
{
    (void)status;
    echo_conceal(http_reply_headers(exchange), &((struct concealment *)concealment)->secrets);
}

static bool conceal_in_body(struct http_exchange *exchange, const void *data, size_t size,
                            void *concealment, struct error *err)
{
    const char *masked = mask_filter(&((struct concealment *)concealment)->mask, data, &size);
    return size == 0 || http_write(exchange, masked, size, err);
}

static bool forward(struct http_exchange *exchange, struct inspection *inspection,
                    struct error *err)
{
    struct relayed *relayed = inspection->relayed;
    const struct http_request *request = http_request(exchange);
    auto_http_client struct http_client *upstream = take_upstream(inspection, err);
    if (!upstream)
        return false;
    auto_policy struct policy *policy = policy_hold(relayed->port->policy);
    auto_headers struct http_headers headers = {0};
    auto_cleanup(concealment_clear) struct concealment concealment = {0};
    auto_free char *target =
        xasprintf("%s%s%s", request->path, strchr(request->target, '?') ? "?" : "", request->query);
    http_headers_pass_on(&headers, &request->headers);
    if (inspection->tls && !credentials_apply(relayed->port, policy, relayed->route.name, &headers,
                                              &target, &concealment.secrets, err))
        return false;
    if (relayed->cut)
        return error_set(err, ERROR_CANCELLED, "the connection was ended");

    struct http_forward job = {request->host, target, &headers, .context = &concealment};
    echo_prepare_mask(&concealment.mask, &concealment.secrets);
    if (concealment.mask.count > 0) {
        http_headers_set(&headers, "Accept-Encoding", "identity");
        job.on_response = conceal_in_head;
        job.write_body = conceal_in_body;
    }
    bool ok = http_forward(exchange, upstream, &job, err);
    relayed->record.sent += job.sent;
    relayed->record.received += job.received;
    if (ok && !inspection->idle && job.may_follow)
        inspection->idle = take_pointer(&upstream);
    return ok;
}

static bool refuse(struct http_exchange *exchange, const struct relayed *relayed, int status,
                   const char *rule, struct error *err)
{
    struct audit_entry record = relayed->record;
    record.verdict.allowed = false;
    record.sent = record.received = 0;
    text_copy(record.verdict.rule, sizeof(record.verdict.rule), rule);
    audit_write(relayed->port, &record);
    auto_free char *message = xasprintf("the sandbox's egress proxy refuses this: %s", rule);
    return http_reply_error(exchange, status, message, err);
}

/* The first two would send the credentials back, and the last leads anywhere. HTTP/2 lets a method
 * be spelt in any case, and some servers take it so. */
static bool is_forbidden(const char *method)
{
    return strcasecmp(method, "TRACE") == 0 || strcasecmp(method, "TRACK") == 0 ||
           strcasecmp(method, "CONNECT") == 0;
}

static bool handle(struct http_exchange *exchange, void *context, struct error *err)
{
    struct inspection *inspection = context;
    struct relayed *relayed = inspection->relayed;
    const struct http_request *request = http_request(exchange);
    char host[DOMAIN_SIZE];
    if (!greeting_parse_host(request->host, strlen(request->host), host) ||
        !text_equal(host, relayed->route.name))
        return refuse(exchange, relayed, STATUS_MISDIRECTED, "a request for another host", err);
    if (is_forbidden(request->method))
        return refuse(exchange, relayed, error_http_status(ERROR_FORBIDDEN), "TRACE or CONNECT",
                      err);
    if (relayed->port->requests >= REQUESTS_PER_SANDBOX)
        return refuse(exchange, relayed, error_http_status(ERROR_QUOTA), "request limit", err);

    relayed->port->requests++;
    bool ok = forward(exchange, inspection, err);
    relayed->port->requests--;
    if (ok || err->code == ERROR_CANCELLED)
        return ok;
    relayed_note_failure(relayed, err);
    if (http_status(exchange) != 0)
        return false;
    auto_free char *message = xasprintf("the sandbox's egress proxy: %s: %s", host, err->message);
    return http_reply_error(exchange, STATUS_BAD_GATEWAY, message, err);
}

void inspect_serve(struct relayed *relayed, struct transport *guest, bool tls)
{
    static struct http_server *server;
    if (!server) {
        const struct http_limits limits = {.stall_timeout_ms = STALL_TIMEOUT_MS};
        server = http_server_new(handle, NULL, &limits);
    }
    struct inspection inspection = {.relayed = relayed, .tls = tls};
    if (tls)
        http_server_serve_tls(server, guest, &inspection);
    else
        http_server_serve(server, guest, &inspection);
    http_client_free(inspection.idle);
}
