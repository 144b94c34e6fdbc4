#include "vswitch/egress/proxy.h"

#include <fcntl.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/loop/stream.h"
#include "common/net/settings.h"
#include "vswitch/egress/greeting.h"
#include "vswitch/egress/inspect.h"
#include "vswitch/egress/trust.h"
#include "vswitch/host/gateway.h"
#include "vswitch/wire/socket.h"

enum {
    WEB_GREETING_TIMEOUT_MS = 30000,
    /* On other ports the server may be the one that speaks first. */
    OTHER_GREETING_TIMEOUT_MS = 1000,
    GREETING_READS_MAX = 256,
};

struct connection {
    struct relayed relayed;
    int guest_fd;               /* open to the end, whoever has closed the transport */
    struct transport *upstream; /* while the two are joined */
};

static void interrupt(struct relayed *relayed)
{
    struct connection *connection = container_of(relayed, struct connection, relayed);
    socket_reset(connection->guest_fd);
    if (connection->upstream)
        transport_abort(connection->upstream);
}

static bool is_web_port(uint16_t port)
{
    return port == 80 || port == 443;
}

/* Leaves the bytes to be read again. */
static enum greeting read_greeting(struct transport *guest, uint16_t port, char name[DOMAIN_SIZE])
{
    int64_t timeout = is_web_port(port) ? WEB_GREETING_TIMEOUT_MS : OTHER_GREETING_TIMEOUT_MS;
    int64_t deadline = deadline_after(timeout * time_scale());
    auto_free uint8_t *data = xmalloc(GREETING_MAX);
    size_t size = 0;
    enum greeting greeting = GREETING_INCOMPLETE;
    for (int i = 0; greeting == GREETING_INCOMPLETE && i < GREETING_READS_MAX; i++) {
        ssize_t count =
            transport_read(guest, data + size, GREETING_MAX - size, deadline_left(deadline), NULL);
        if (count <= 0)
            break;
        size += (size_t)count;
        greeting = greeting_parse(data, size, name);
    }
    transport_unread(guest, data, size);
    if (greeting == GREETING_TLS || greeting == GREETING_HTTP)
        return greeting;
    name[0] = '\0';
    return GREETING_NAMELESS;
}

static bool name_could_matter(const struct policy *policy, const struct route *route)
{
    if (!route->verdict.allowed)
        return policy->domain_count > 0;
    if (policy->source->n_rules > 0 || policy->source->n_placeholders > 0)
        return true;
    return network_settings()->upstream_by_name && is_web_port(route->port);
}

/* Decides where the connection goes, and whether its requests must be looked at. */
static bool choose_route(struct relayed *relayed, struct transport *guest, enum greeting *inspect,
                         struct error *err)
{
    const struct port *port = relayed->port;
    struct audit_entry *record = &relayed->record;
    struct route route = route_to_address(port->policy, record->address, record->port);
    enum greeting greeting = GREETING_NAMELESS;
    if (name_could_matter(port->policy, &route)) {
        greeting = read_greeting(guest, record->port, record->host);
        route = route_to_address(port->policy, record->address, record->port);
    }
    *inspect = GREETING_NAMELESS;
    if (greeting != GREETING_NAMELESS) {
        bool credentials = greeting == GREETING_TLS && policy_inspects(port->policy, record->host);
        bool by_name_alone = !route.verdict.allowed;
        if (credentials || (by_name_alone && greeting == GREETING_HTTP))
            *inspect = greeting;
        bool use_name = by_name_alone ? policy_domain(port->policy, record->host) != NULL
                                      : credentials || network_settings()->upstream_by_name;
        if (use_name && !route_to_name(port, record->host, record->port, &route, err)) {
            record->verdict = route.verdict;
            return false;
        }
    }
    relayed_choose(relayed, &route);
    return true;
}

static bool join(struct connection *connection, struct transport *guest, struct error *err)
{
    struct relayed *relayed = &connection->relayed;
    auto_transport struct transport *upstream = route_connect(relayed->port, &relayed->route, err);
    if (!upstream || relayed->cut)
        return upstream != NULL;
    uint64_t counts[2];
    connection->upstream = upstream;
    transport_join(guest, upstream, counts);
    connection->upstream = NULL;
    relayed->record.sent = counts[0];
    relayed->record.received = counts[1];
    return true;
}

static bool carry(struct connection *connection, struct error *err)
{
    struct relayed *relayed = &connection->relayed;
    int fd = fcntl(connection->guest_fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return error_from_errno(err, "take the connection");
    auto_transport struct transport *guest = transport_new(fd);
    enum greeting inspect;
    if (!choose_route(relayed, guest, &inspect, err))
        return false;
    if (!relayed->route.verdict.allowed || relayed->cut)
        return true;
    if (inspect == GREETING_NAMELESS)
        return join(connection, guest, err);
    if (inspect == GREETING_TLS && !trust_accept(guest, relayed->route.name, err))
        return false;
    inspect_serve(relayed, take_pointer(&guest), inspect == GREETING_TLS);
    return true;
}

void proxy_serve(struct port *port, const struct flow_key *key, uint64_t started_ns, int fd)
{
    struct connection connection = {.relayed.interrupt = interrupt, .guest_fd = fd};
    struct relayed *relayed = &connection.relayed;
    if (!relayed_begin(relayed, port, key, started_ns)) {
        socket_reset(fd);
        return;
    }
    task_join(&port->party);
    socket_tune(fd);
    struct error err;
    bool ok = carry(&connection, &err);
    if (!ok)
        relayed_note_failure(relayed, &err);
    if (!ok || !relayed->route.verdict.allowed)
        socket_reset(fd);
    relayed_end(relayed);
}

static void serve(int accepted, void *unused)
{
    (void)unused;
    auto_close int fd = accepted;
    struct sockaddr_in peer = {0};
    struct flow_key key;
    struct flow flow;
    struct port *port = getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) < 0
                            ? NULL
                            : port_by_peer(&peer, PORT_RELAY, IPPROTO_TCP, &key, &flow);
    if (port)
        proxy_serve(port, &key, flow.started, fd);
    else
        socket_reset(fd);
}

bool proxy_start(struct error *err)
{
    int listener = gateway_listen(SOCK_STREAM, PORT_RELAY, err);
    if (listener >= 0)
        stream_serve(listener, serve, NULL);
    return listener >= 0;
}
