#include "guest/agent/control/port.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "guest/agent/system/loopback.h"

/* For servers that can only listen on a port and admit anyone. */
#define CLOSED_PORTS "/etc/cubicle/closed-ports"

enum {
    WHOLE_REPLIES_TO_TRUST = 64
};

struct port {
    struct transport_ops ops;
    const struct transport_ops *plain;
    uint16_t number;
    uint64_t replies;
    bool asked, replies_in_pieces;
};

static struct port *port_of(struct transport *transport)
{
    return container_of((struct transport_ops *)transport->ops, struct port, ops);
}

static bool is_closed(uint16_t number)
{
    /* A busy port is looked up once a millisecond. */
    static uint16_t found_open;
    static int64_t found_at;
    int64_t now = clock_monotonic_ms();
    if (number == found_open && now == found_at)
        return false;
    char mark[sizeof CLOSED_PORTS + 8];
    text_format(mark, sizeof mark, CLOSED_PORTS "/%u", number);
    if (file_exists(mark))
        return true;
    found_open = number;
    found_at = now;
    return false;
}

/* A server that writes a reply in pieces may hold each back until the one before is acknowledged.
 * On a connection that has served before, the kernel would put that off for 40 ms, to send it with
 * the next request. That saves a packet, so it is allowed while many replies have all come whole.
 */
static ssize_t read_and_acknowledge(struct transport *transport, void *data, size_t size,
                                    short *wait_for)
{
    struct port *port = port_of(transport);
    ssize_t count = port->plain->read(transport, data, size, wait_for);
    if (count <= 0)
        return count;
    port->replies_in_pieces |= !port->asked;
    port->asked = false;
    if (port->replies_in_pieces || ++port->replies <= WHOLE_REPLIES_TO_TRUST)
        setsockopt(transport->fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
    return count;
}

static ssize_t write_if_open(struct transport *transport, const struct iovec *parts, int count,
                             short *wait_for)
{
    struct port *port = port_of(transport);
    port->asked = true;
    if (is_closed(port->number))
        transport_abort(transport);
    return port->plain->write(transport, parts, count, wait_for);
}

static void release(struct transport *transport)
{
    free(port_of(transport));
}

struct transport *port_dial(uint16_t number, struct error *err)
{
    if (is_closed(number)) {
        error_format(err, ERROR_FORBIDDEN, "port %u is closed to the outside by %s/%u", number,
                     CLOSED_PORTS, number);
        return NULL;
    }
    int fd = loopback_dial(number, err);
    if (fd < 0)
        return NULL;
    struct transport *transport = transport_new(fd);
    struct port *port = xnew(struct port);
    *port = (struct port){
        .ops = {read_and_acknowledge, write_if_open, transport->ops->end_writing, release},
        .plain = transport->ops,
        .number = number};
    transport->ops = &port->ops;
    return transport;
}
