#include "nodelet/embedded/publish.h"

#include <netinet/tcp.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/channel/channel.h"
#include "common/http/transport.h"
#include "common/net/range.h"

enum {
    DIAL_TIMEOUT_MS = 30000
};

static struct door {
    int listener;
    uint16_t port;
} doors[OPTIONS_PORTS_MAX];
static size_t door_count, connections;
static char *sandbox;

bool publish_listen(const struct options *options, struct error *err)
{
    const int on = 1;
    for (; door_count < options->port_count; door_count++) {
        const struct published_port *port = &options->ports[door_count];
        char text[RANGE_TEXT_SIZE];
        address_format(ntohl(port->address.sin_addr.s_addr), text);
        int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        doors[door_count] = (struct door){fd, port->port};
        if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
            setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0 ||
            bind(fd, (const struct sockaddr *)&port->address, sizeof(port->address)) < 0 ||
            listen(fd, SOMAXCONN) < 0)
            return error_from_errno(err, "--publish: listen on %s:%u", text,
                                    ntohs(port->address.sin_port));
    }
    return true;
}

static void serve(int fd, void *context)
{
    const struct door *door = context;
    auto_transport struct transport *client = transport_new(fd);
    if (connections >= PUBLISH_CONNECTIONS_MAX)
        return;
    connections++;
    struct error err;
    int inside = channel_dial(sandbox, door->port, DIAL_TIMEOUT_MS * time_scale(), &err);
    if (inside >= 0) {
        auto_transport struct transport *server = transport_new(inside);
        transport_join(client, server, NULL);
    }
    connections--;
}

void publish_serve(const char *channel)
{
    sandbox = xstrdup(channel);
    for (size_t i = 0; i < door_count; i++)
        stream_serve(doors[i].listener, serve, &doors[i]);
}
