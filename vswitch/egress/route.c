#include "vswitch/egress/route.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/net/hop.h"
#include "common/net/settings.h"
#include "vswitch/dns/resolver.h"
#include "vswitch/egress/credentials.h"
#include "vswitch/egress/trust.h"
#include "vswitch/host/perimeter.h"
#include "vswitch/wire/socket.h"

enum {
    CONNECT_TIMEOUT_MS = 15000,
    FOUND_MAX = 16,
    /* For each sandbox, since the host tracks a connection for two minutes after its end. */
    DIALS_PER_SECOND = 200,
    DIALS_AT_ONCE = 2048,
};

static int64_t connect_timeout(void)
{
    return CONNECT_TIMEOUT_MS * time_scale();
}

struct route route_to_address(const struct policy *policy, uint32_t address, uint16_t port)
{
    return (struct route){.port = port,
                          .addresses = {address},
                          .address_count = 1,
                          .verdict = policy_judge(policy, perimeter(), address, NULL)};
}

bool route_to_name(const struct port *owner, const char *name, uint16_t port, struct route *route,
                   struct error *err)
{
    *route = (struct route){.port = port, .verdict = policy_judge_lookup(owner->policy, name)};
    text_copy(route->name, sizeof(route->name), name);
    /* The look-up alone would carry the guest's text out. */
    if (!route->verdict.allowed ||
        (owner->policy->source->proxy && policy_domain(owner->policy, name)))
        return true;
    uint32_t found[FOUND_MAX];
    size_t count = resolver_find(name, found, FOUND_MAX, err);
    if (count == 0)
        return false;
    for (size_t i = 0; i < count && route->address_count < ROUTE_ADDRESSES_MAX; i++) {
        struct verdict verdict = policy_judge(owner->policy, perimeter(), found[i], name);
        if (route->address_count == 0)
            route->verdict = verdict;
        if (verdict.allowed)
            route->addresses[route->address_count++] = found[i];
    }
    if (route->address_count == 0)
        route->addresses[route->address_count++] = found[count - 1];
    return true;
}

bool route_holds(const struct route *route, const struct policy *policy)
{
    const char *name = text_empty(route->name) ? NULL : route->name;
    if (route->address_count == 0)
        return policy->source->proxy && policy_domain(policy, route->name);
    for (size_t i = 0; i < route->address_count; i++) {
        if (!policy_judge(policy, perimeter(), route->addresses[i], name).allowed)
            return false;
    }
    return true;
}

/* What the operator has allowed by address is on the company's side of its proxy. */
static bool find_upstream(uint32_t address, struct hop *hop)
{
    return !text_empty(network_settings()->upstream) &&
           boundary_find(perimeter(), address)->kind != BOUNDARY_ALLOWED &&
           hop_parse_url(network_settings()->upstream, hop, NULL);
}

char *route_via(const struct route *route, const struct policy *policy)
{
    struct hop hop;
    if (policy->source->proxy)
        return xstrdup(policy->source->proxy->address);
    return find_upstream(route->addresses[0], &hop) ? xasprintf("%s:%u", hop.host, hop.port) : NULL;
}

static struct transport *connect_address(const struct route *route, uint32_t address,
                                         struct error *err)
{
    struct hop hop;
    if (!find_upstream(address, &hop)) {
        const struct sockaddr_in peer = address_socket(address, route->port);
        int fd = socket_connect(&peer, SOCK_STREAM, connect_timeout(), err);
        return fd < 0 ? NULL : transport_new(fd);
    }
    int fd = socket_connect_host(hop.host, hop.port, connect_timeout(), err);
    if (fd < 0)
        return NULL;
    auto_transport struct transport *transport = transport_new(fd);
    char text[RANGE_TEXT_SIZE];
    bool by_name = network_settings()->upstream_by_name && !text_empty(route->name);
    const char *host = by_name ? route->name : address_format(address, text);
    return hop_open(&hop, transport, host, route->port, connect_timeout(), err)
               ? take_pointer(&transport)
               : NULL;
}

static struct transport *connect_any(const struct route *route, struct error *err)
{
    struct transport *transport = NULL;
    error_format(err, ERROR_UNAVAILABLE, "%s has no address", route->name);
    for (size_t i = 0; !transport && i < route->address_count; i++)
        transport = connect_address(route, route->addresses[i], err);
    return transport;
}

/* A tenant chose this address, so the boundary applies to it as to any other. */
static bool find_proxy(const Cube__NetworkProxy *proxy, struct hop *hop, struct route *route,
                       struct error *err)
{
    *hop = (struct hop){.socks = true};
    if (!address_split(proxy->address, hop->host, sizeof(hop->host), &hop->port))
        return error_set(err, ERROR_INVALID, "it is not HOST:PORT");
    *route = (struct route){.port = hop->port, .address_count = 1};
    if (!address_parse(hop->host, &route->addresses[0])) {
        if (!domain_parse(hop->host, strlen(hop->host), route->name))
            return error_set(err, ERROR_INVALID, "it is not HOST:PORT");
        route->address_count =
            resolver_find(route->name, route->addresses, ROUTE_ADDRESSES_MAX, err);
    }
    for (size_t i = 0; i < route->address_count; i++) {
        struct verdict verdict = boundary_judge(perimeter(), route->addresses[i]);
        if (!verdict.allowed)
            return error_set(err, ERROR_INVALID, "it is closed to sandboxes (%s)", verdict.rule);
    }
    return route->address_count > 0;
}

bool route_check_proxy(const Cube__NetworkProxy *proxy, struct error *err)
{
    struct hop hop;
    struct route route;
    if (find_proxy(proxy, &hop, &route, err) &&
        (text_empty(proxy->ca_pem) || trust_check_authorities(proxy->ca_pem, err)))
        return true;
    err->code = ERROR_INVALID;
    return error_prefix(err, "egressProxy %s", proxy->address);
}

static void carry(void *argument)
{
    auto_free struct transport **ends = argument;
    transport_join(ends[0], ends[1], NULL);
    transport_free(ends[0]);
    transport_free(ends[1]);
}

/* A transport holds one TLS session. To make room for another, this moves it behind a socket pair.
 */
static struct transport *make_plain(struct transport *secured, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0) {
        error_format_errno(err, "make a socket pair");
        transport_free(secured);
        return NULL;
    }
    struct transport *ends[] = {secured, transport_new(pair[0])};
    task_start(carry, xmemdup(ends, sizeof(ends)));
    return transport_new(pair[1]);
}

static struct transport *connect_through(const Cube__NetworkProxy *proxy, const struct port *owner,
                                         const struct route *route, struct error *err)
{
    struct hop hop;
    struct route to_proxy;
    if (!find_proxy(proxy, &hop, &to_proxy, err))
        return NULL;
    text_copy(hop.username, sizeof(hop.username), proxy->username);
    if (proxy->password) {
        auto_free char *password = credentials_reveal(owner, proxy->password, err);
        if (!password)
            return NULL;
        text_copy(hop.password, sizeof(hop.password), password);
    }
    auto_transport struct transport *transport = connect_any(&to_proxy, err);
    const char *server = text_empty(proxy->server_name) ? hop.host : proxy->server_name;
    if (!transport || (proxy->tls && !trust_connect(transport, server, proxy->ca_pem, err)))
        return NULL;
    char text[RANGE_TEXT_SIZE];
    const char *host =
        route->address_count ? address_format(route->addresses[0], text) : route->name;
    if (!hop_open(&hop, transport, host, route->port, connect_timeout(), err))
        return NULL;
    return proxy->tls ? make_plain(take_pointer(&transport), err) : take_pointer(&transport);
}

static bool await_turn(struct port *owner, const struct route *route, struct error *err)
{
    int64_t wait_ms =
        rate_queue(&owner->dials, DIALS_PER_SECOND, DIALS_AT_ONCE, clock_monotonic_ns());
    if (wait_ms < 0)
        return error_set(err, ERROR_QUOTA, "the sandbox is over %d new connections a second",
                         DIALS_PER_SECOND);
    if (wait_ms == 0)
        return true;
    task_sleep(wait_ms);
    return (!owner->released && route_holds(route, owner->policy)) ||
           error_set(err, ERROR_CANCELLED, "the connection was ended");
}

struct transport *route_connect(struct port *owner, const struct route *route, struct error *err)
{
    if (!await_turn(owner, route, err))
        return NULL;
    auto_policy struct policy *policy = policy_hold(owner->policy);
    const Cube__NetworkProxy *proxy = policy->source->proxy;
    return proxy ? connect_through(proxy, owner, route, err) : connect_any(route, err);
}
