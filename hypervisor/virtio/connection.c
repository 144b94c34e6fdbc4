#include "hypervisor/virtio/connection.h"

#include <event2/buffer.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"

enum {
    SHUTDOWN_RECEIVE = VIRTIO_VSOCK_SHUTDOWN_RCV,
    SHUTDOWN_SEND = VIRTIO_VSOCK_SHUTDOWN_SEND,
    SHUTDOWN_BOTH = SHUTDOWN_RECEIVE | SHUTDOWN_SEND,
    PACKET_BYTES_MAX = 64 * 1024,
    FLUSH_PARTS_MAX = 16,
    SOCKET_BUFFER_SIZE = 208 * 1024, /* Linux's default */
};

static size_t backlog_size(const struct connection *connection)
{
    return evbuffer_get_length(connection->backlog);
}

static uint32_t credit(const struct connection *connection)
{
    return connection->wide ? CONNECTION_BUFFER_SIZE : CONNECTION_NARROW_SIZE;
}

/* Linux doubles what it is asked for. */
static void size_socket(const struct connection *connection, int size)
{
    setsockopt(connection->fd, SOL_SOCKET, SO_SNDBUF, &(int){size / 2}, sizeof(int));
}

/* Credit that was given cannot be taken back, so it stays wide to its end. */
static void widen_if_busy(struct connection *connection)
{
    if (connection->wide || connection->forwarded < 4 * CONNECTION_NARROW_SIZE ||
        *connection->wide_count == CONNECTION_WIDE_MAX)
        return;
    connection->wide = true;
    ++*connection->wide_count;
    size_socket(connection, SOCKET_BUFFER_SIZE);
}

void connection_end(struct connection *connection)
{
    if (connection->state == CONNECTION_ENDED)
        return;
    connection->reset_due = connection->state != CONNECTION_NEW;
    connection->state = CONNECTION_ENDED;
}

/* Passes the guest's shutdowns on, each after the data before it, and ends a connection that can
 * carry nothing more. A reset leaves the guest what it has already received. */
static void settle(struct connection *connection)
{
    uint32_t due = connection->guest_shutdown & ~connection->guest_shutdown_told;
    if (backlog_size(connection) > 0)
        due &= ~SHUTDOWN_SEND;
    if (due & SHUTDOWN_SEND)
        shutdown(connection->fd, SHUT_WR);
    if (due & SHUTDOWN_RECEIVE)
        shutdown(connection->fd, SHUT_RD);
    connection->guest_shutdown_told |= due;

    uint32_t host = connection->host_shutdown, guest = connection->guest_shutdown;
    if ((host & SHUTDOWN_SEND || guest & SHUTDOWN_RECEIVE) &&
        (guest & SHUTDOWN_SEND || host & SHUTDOWN_RECEIVE))
        connection_end(connection);
}

/* Returns how many bytes are dealt with: written, or lost because the host no longer reads. */
static size_t forward(struct connection *connection, struct iovec *parts, size_t count)
{
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
    ssize_t written = sendmsg(connection->fd, &message, MSG_NOSIGNAL);
    if (written < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    size_t size = (size_t)written;
    if (written < 0) {
        connection->host_shutdown |= SHUTDOWN_RECEIVE;
        size = 0;
        for (size_t i = 0; i < count; i++)
            size += parts[i].iov_len;
    }
    connection->forwarded += size;
    return size;
}

static void on_writable(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct connection *connection = argument;
    struct iovec parts[FLUSH_PARTS_MAX];
    int count = evbuffer_peek(connection->backlog, -1, NULL, parts, FLUSH_PARTS_MAX);
    evbuffer_drain(connection->backlog,
                   forward(connection, parts, (size_t)MIN(count, FLUSH_PARTS_MAX)));
    if (backlog_size(connection) > 0)
        event_add(connection->write_event, NULL);
    settle(connection);
    connection->wake(connection->context);
}

static void on_readable(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct connection *connection = argument;
    connection->readable = true;
    connection->wake(connection->context);
}

struct connection *connection_new(int fd, uint32_t port, size_t *wide_count, void (*wake)(void *),
                                  void *context)
{
    struct connection *connection = xnew(struct connection);
    connection->fd = fd;
    connection->port = port;
    connection->wake = wake;
    connection->context = context;
    connection->readable = true;
    connection->wide_count = wide_count;
    connection->wide = *wide_count < CONNECTION_WIDE_MAX / 2;
    *wide_count += connection->wide;
    if (!connection->wide)
        size_socket(connection, CONNECTION_NARROW_SIZE);
    connection->backlog = evbuffer_new();
    connection->read_event = event_new(loop_base(), fd, EV_READ, on_readable, connection);
    connection->write_event = event_new(loop_base(), fd, EV_WRITE, on_writable, connection);
    if (!connection->backlog || !connection->read_event || !connection->write_event)
        abort();
    return connection;
}

void connection_free(struct connection *connection)
{
    *connection->wide_count -= connection->wide;
    event_free(connection->read_event);
    event_free(connection->write_event);
    evbuffer_free(connection->backlog);
    close(connection->fd);
    free(connection);
}

bool connection_finished(const struct connection *connection)
{
    return connection->state == CONNECTION_ENDED && backlog_size(connection) == 0;
}

static bool receive_data(struct connection *connection, struct scatter *payload)
{
    if (connection->guest_shutdown & SHUTDOWN_SEND ||
        payload->size > credit(connection) - backlog_size(connection))
        return false;
    if (backlog_size(connection) == 0)
        scatter_skip(payload, forward(connection, payload->parts, payload->count));
    if (payload->size == 0)
        return true;
    event_add(connection->write_event, NULL);
    for (size_t i = 0; i < payload->count; i++)
        if (evbuffer_add(connection->backlog, payload->parts[i].iov_base,
                         payload->parts[i].iov_len) < 0)
            return false;
    return true;
}

/* False if the packet breaks the protocol. */
static bool receive(struct connection *connection, const struct virtio_vsock_hdr *header,
                    struct scatter *payload)
{
    if (connection->state == CONNECTION_REQUESTED && header->op == VIRTIO_VSOCK_OP_RESPONSE) {
        connection->state = CONNECTION_OPEN;
        return true;
    }
    if (connection->state != CONNECTION_OPEN)
        return false;
    switch (header->op) {
    case VIRTIO_VSOCK_OP_RW:
        return receive_data(connection, payload);
    case VIRTIO_VSOCK_OP_SHUTDOWN:
        connection->guest_shutdown |= header->flags & SHUTDOWN_BOTH;
        return true;
    case VIRTIO_VSOCK_OP_CREDIT_REQUEST:
        connection->credit_requested = true;
        return true;
    default:
        return header->op == VIRTIO_VSOCK_OP_CREDIT_UPDATE;
    }
}

void connection_receive(struct connection *connection, const struct virtio_vsock_hdr *header,
                        struct scatter *payload)
{
    connection->guest_buffer_size = header->buf_alloc;
    connection->guest_consumed = header->fwd_cnt;
    if (header->op == VIRTIO_VSOCK_OP_RST)
        connection->state = CONNECTION_ENDED;
    else if (receive(connection, header, payload))
        settle(connection);
    else
        connection_end(connection);
}

/* How much may be read from the host now. */
static uint32_t sendable(const struct connection *connection)
{
    uint32_t in_flight = connection->sent - connection->guest_consumed;
    if (!connection->readable || connection->guest_shutdown & SHUTDOWN_RECEIVE ||
        in_flight >= connection->guest_buffer_size)
        return 0;
    return connection->guest_buffer_size - in_flight;
}

static bool credit_due(const struct connection *connection)
{
    return connection->credit_requested ||
           connection->forwarded - connection->forwarded_told >= credit(connection) / 4;
}

bool connection_has_packet(const struct connection *connection)
{
    if (connection->state != CONNECTION_OPEN)
        return connection->state == CONNECTION_NEW;
    return sendable(connection) > 0 || credit_due(connection) ||
           connection->host_shutdown != connection->host_shutdown_told;
}

static uint32_t read_host(struct connection *connection, struct scatter *room)
{
    scatter_limit(room, MIN(sendable(connection), PACKET_BYTES_MAX));
    if (room->size == 0)
        return 0;
    ssize_t size = readv(connection->fd, room->parts, (int)room->count);
    if (size > 0) {
        connection->sent += size;
        return (uint32_t)size;
    }
    connection->readable = false;
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) {
        event_add(connection->read_event, NULL);
        return 0;
    }
    /* A write of nothing fails if the host has closed, and not just finished sending. */
    connection->host_shutdown |= SHUTDOWN_SEND;
    if (backlog_size(connection) == 0)
        forward(connection, NULL, 0);
    settle(connection);
    return 0;
}

static uint16_t next_operation(struct connection *connection, struct virtio_vsock_hdr *header,
                               struct scatter *room)
{
    if (connection->state == CONNECTION_NEW) {
        connection->state = CONNECTION_REQUESTED;
        return VIRTIO_VSOCK_OP_REQUEST;
    }
    header->len = read_host(connection, room);
    if (header->len > 0)
        return VIRTIO_VSOCK_OP_RW;
    if (connection->state != CONNECTION_OPEN)
        return VIRTIO_VSOCK_OP_INVALID;
    if (connection->host_shutdown != connection->host_shutdown_told) {
        header->flags = connection->host_shutdown_told = connection->host_shutdown;
        return VIRTIO_VSOCK_OP_SHUTDOWN;
    }
    return credit_due(connection) ? VIRTIO_VSOCK_OP_CREDIT_UPDATE : VIRTIO_VSOCK_OP_INVALID;
}

bool connection_produce(struct connection *connection, struct virtio_vsock_hdr *header,
                        struct scatter *room)
{
    header->op = next_operation(connection, header, room);
    if (header->op == VIRTIO_VSOCK_OP_INVALID)
        return false;
    widen_if_busy(connection);
    header->buf_alloc = credit(connection);
    header->fwd_cnt = connection->forwarded_told = connection->forwarded;
    connection->credit_requested = false;
    return true;
}
