#include "proxy/route/destination.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/channel/tunnel.h"
#include "common/cluster/stream.h"
#include "common/tls/session.h"

enum {
    DIAL_TIMEOUT_MS = 30000
};

void destination_free(struct destination *destination)
{
    message_free(destination->route);
    free(destination);
}

bool destination_at_fault(const struct error *err)
{
    return channel_port_closed(err) || err->system_errno == EPROTO;
}

bool destination_blame(uint16_t port, struct error *err)
{
    error_format_prefix(err, "port %u of the sandbox gave no reply", port);
    err->code = ERROR_UNAVAILABLE;
    err->system_errno = EPROTO;
    return false;
}

static bool speaks_tls(const Cube__Route *route, uint16_t port)
{
    for (size_t i = 0; route->ingress && i < route->ingress->n_https_ports; i++)
        if (route->ingress->https_ports[i] == port)
            return port != CHANNEL_ENVD_PORT;
    return false;
}

/* The channel already ends in the right sandbox, whose certificate is its own affair. */
static SSL_CTX *unverified_context(void)
{
    static SSL_CTX *context;
    if (!context) {
        context = tls_client_context(NULL, NULL);
        SSL_CTX_set_verify(context, SSL_VERIFY_NONE, NULL);
    }
    return context;
}

struct http_client *destination_dial(struct destination *destination, uint16_t port,
                                     struct error *err)
{
    auto_message Cube__Route *route = message_copy(destination->route);
    int64_t timeout_ms = DIAL_TIMEOUT_MS * time_scale();
    auto_transport struct transport *transport = NULL;
    if (!route->running)
        error_format(err, ERROR_NOT_FOUND, "sandbox %s is not running", route->sandbox_id);
    else if (!*route->tunnel_address)
        error_format(err, ERROR_UNAVAILABLE, "the sandbox's node is not connected");
    else
        transport = tunnel_open(route->tunnel_address, route->sandbox_id, port, timeout_ms, err);
    /* A transport carries one TLS session, and a link already has its own. */
    if (transport && speaks_tls(route, port) && peer_is_url(route->tunnel_address)) {
        int fd = cluster_stream_bridge(take_pointer(&transport), err);
        transport = fd < 0 ? NULL : transport_new(fd);
    }
    if (!transport)
        return NULL;
    if (speaks_tls(route, port) &&
        !tls_connect(transport, unverified_context(), "localhost", timeout_ms, err)) {
        destination_blame(port, err);
        return NULL;
    }
    /* A reply may take any time. It ends when the client or the sandbox goes. */
    return http_client_new(take_pointer(&transport), TASK_FOREVER);
}
