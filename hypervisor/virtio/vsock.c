/* Joins host sockets to the agent's port in the guest.
 *
 * A restored device ends the old connections with a reset for each, and not with the transport
 * reset event. That event has a queue of its own, so the guest may see it after the first new
 * connection, and end that too. */
#include <fcntl.h>
#include <linux/virtio_ids.h>
#include <string.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/channel/channel.h"
#include "hypervisor/virtio/connection.h"
#include "hypervisor/virtio/devices.h"
#include "hypervisor/virtio/mmio.h"

enum {
    QUEUE_RECEIVE,
    QUEUE_TRANSMIT,
    QUEUE_EVENT,
    QUEUE_COUNT
};

enum {
    HOST_CID = 2,
    /* With this many resets waiting for buffers, no packet or connection is taken. */
    RESETS_HIGH = 256,
    /* Each connection can still add one. */
    RESETS_MAX = RESETS_HIGH + VIRTIO_VSOCK_CONNECTIONS_MAX,
    ACCEPT_RETRY_MS = 100,
};

struct ports {
    uint32_t host, guest;
};

struct vsock {
    struct virtio_device virtio;
    struct virtio_vsock_config config;
    int listener;
    struct event *listener_event, *retry_event;
    bool listener_readable;

    /* The one that was served longest ago is first. */
    TAILQ_HEAD(, connection) connections;
    size_t connection_count, wide_count;
    /* Saved, so that a late packet of an old connection never matches a new one. */
    uint32_t next_port;
    struct ports *resets;
    size_t reset_count;
};

static struct vsock *vsock_of(struct virtio_device *device)
{
    return container_of(device, struct vsock, virtio);
}

static struct connection *find_connection(struct vsock *vsock, uint32_t port)
{
    struct connection *connection;
    TAILQ_FOREACH (connection, &vsock->connections, link)
        if (connection->port == port)
            return connection;
    return NULL;
}

static void drop_connection(struct vsock *vsock, struct connection *connection)
{
    TAILQ_REMOVE(&vsock->connections, connection, link);
    vsock->connection_count--;
    connection_free(connection);
}

static void wake(void *vsock)
{
    virtio_device_run(&((struct vsock *)vsock)->virtio);
}

static void on_listener(evutil_socket_t fd, short events, void *vsock)
{
    (void)fd, (void)events;
    ((struct vsock *)vsock)->listener_readable = true;
    wake(vsock);
}

static uint32_t unused_port(struct vsock *vsock)
{
    /* The highest port means "any". */
    do
        vsock->next_port = vsock->next_port % (UINT32_MAX - 1) + 1;
    while (find_connection(vsock, vsock->next_port));
    return vsock->next_port;
}

static bool accept_connections(struct vsock *vsock)
{
    for (int i = 0; i < VIRTIO_TURN_REQUESTS; i++) {
        if (!vsock->listener_readable || vsock->reset_count >= RESETS_HIGH)
            return false;
        int fd = accept4(vsock->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            /* Out of descriptors, the listener stays readable. */
            struct timeval delay = loop_interval(ACCEPT_RETRY_MS);
            bool drained = errno == EAGAIN;
            event_add(drained ? vsock->listener_event : vsock->retry_event,
                      drained ? NULL : &delay);
            vsock->listener_readable = false;
        } else if (vsock->connection_count == VIRTIO_VSOCK_CONNECTIONS_MAX) {
            close(fd);
        } else {
            struct connection *connection =
                connection_new(fd, unused_port(vsock), &vsock->wide_count, wake, vsock);
            TAILQ_INSERT_TAIL(&vsock->connections, connection, link);
            vsock->connection_count++;
        }
    }
    return true;
}

static void queue_reset(struct vsock *vsock, uint32_t host_port, uint32_t guest_port)
{
    if (vsock->reset_count < RESETS_MAX)
        array_append(vsock->resets, vsock->reset_count, ((struct ports){host_port, guest_port}));
}

static void take_packet(struct vsock *vsock, struct virtq_chain *chain)
{
    struct scatter *payload = &chain->readable;
    struct virtio_vsock_hdr header;
    if (!scatter_take(payload, &header, sizeof(header)) || header.src_cid != VIRTIO_GUEST_CID ||
        header.dst_cid != HOST_CID)
        return;
    struct connection *connection = NULL;
    if (header.src_port == CHANNEL_VSOCK_PORT && header.type == VIRTIO_VSOCK_TYPE_STREAM)
        connection = find_connection(vsock, header.dst_port);

    if (!connection) {
        if (header.op != VIRTIO_VSOCK_OP_RST)
            queue_reset(vsock, header.dst_port, header.src_port);
    } else if (chain->incomplete || header.len > payload->size) {
        connection_end(connection);
    } else {
        scatter_limit(payload, header.len);
        connection_receive(connection, &header, payload);
    }
}

static bool take_packets(struct vsock *vsock)
{
    struct virtq *queue = &vsock->virtio.queues[QUEUE_TRANSMIT];
    struct virtq_chain chain;
    for (int i = 0; i < VIRTIO_TURN_REQUESTS; i++) {
        if (vsock->reset_count >= RESETS_HIGH || !virtq_pop(queue, &chain))
            return false;
        take_packet(vsock, &chain);
        virtq_push(queue, chain.head, 0);
    }
    return true;
}

/* Queues the resets of connections that have ended, and frees those that have finished. */
static void reap_connections(struct vsock *vsock)
{
    for (struct connection *connection = TAILQ_FIRST(&vsock->connections), *next; connection;
         connection = next) {
        next = TAILQ_NEXT(connection, link);
        if (connection->reset_due)
            queue_reset(vsock, connection->port, CHANNEL_VSOCK_PORT);
        connection->reset_due = false;
        if (connection_finished(connection))
            drop_connection(vsock, connection);
    }
}

/* The next to have something for the guest, in turns. */
static struct connection *next_sender(struct vsock *vsock)
{
    struct connection *connection;
    TAILQ_FOREACH (connection, &vsock->connections, link) {
        if (connection_has_packet(connection)) {
            TAILQ_REMOVE(&vsock->connections, connection, link);
            TAILQ_INSERT_TAIL(&vsock->connections, connection, link);
            return connection;
        }
    }
    return NULL;
}

/* Fills a buffer with a connection's packet, or with no connection, a reset. Returns its length. */
static size_t fill_buffer(struct vsock *vsock, struct connection *connection, struct scatter *room)
{
    struct virtio_vsock_hdr header = {
        .src_cid = HOST_CID,
        .dst_cid = VIRTIO_GUEST_CID,
        .type = VIRTIO_VSOCK_TYPE_STREAM,
    };
    /* The header comes first in the buffer, but is known last. */
    struct iovec parts[sizeof(header)];
    struct scatter front = {.parts = parts, .count = MIN(room->count, ARRAY_SIZE(parts))};
    for (size_t i = 0; i < front.count; i++) {
        parts[i] = room->parts[i];
        front.size += parts[i].iov_len;
    }
    scatter_skip(room, sizeof(header));

    if (connection) {
        header.src_port = connection->port;
        header.dst_port = CHANNEL_VSOCK_PORT;
        if (!connection_produce(connection, &header, room))
            return 0;
    } else {
        struct ports ports = vsock->resets[--vsock->reset_count];
        header.src_port = ports.host;
        header.dst_port = ports.guest;
        header.op = VIRTIO_VSOCK_OP_RST;
    }
    scatter_put(&front, &header, sizeof(header));
    return sizeof(header) + header.len;
}

static bool give_packets(struct vsock *vsock)
{
    struct virtq *queue = &vsock->virtio.queues[QUEUE_RECEIVE];
    struct virtq_chain chain;
    for (int i = 0; i < VIRTIO_TURN_REQUESTS; i++) {
        struct connection *connection = vsock->reset_count > 0 ? NULL : next_sender(vsock);
        if ((!connection && vsock->reset_count == 0) || !virtq_pop(queue, &chain))
            return false;
        if (chain.writable.size <= sizeof(struct virtio_vsock_hdr))
            return virtq_fail(queue, "a receive buffer has no room for data");
        size_t size = fill_buffer(vsock, connection, &chain.writable);
        if (size > 0) {
            virtq_push(queue, chain.head, size);
        } else {
            virtq_rewind(queue, 1, 0);
            if (connection && connection->state == CONNECTION_ENDED)
                reap_connections(vsock);
        }
    }
    return true;
}

static bool vsock_serve(struct virtio_device *device)
{
    struct vsock *vsock = vsock_of(device);
    bool more = accept_connections(vsock);
    more |= take_packets(vsock);
    reap_connections(vsock);
    bool held_back = vsock->reset_count >= RESETS_HIGH;
    more |= give_packets(vsock);
    return more || (held_back && vsock->reset_count < RESETS_HIGH);
}

static void vsock_stop(struct virtio_device *device)
{
    struct vsock *vsock = vsock_of(device);
    for (struct connection *connection = TAILQ_FIRST(&vsock->connections), *next; connection;
         connection = next) {
        next = TAILQ_NEXT(connection, link);
        drop_connection(vsock, connection);
    }
    vsock->reset_count = 0;
}

static void save_ports(Cube__VirtioState *state, struct ports ports)
{
    Cube__VirtioVsockPorts *saved = xnew(Cube__VirtioVsockPorts);
    cube__virtio_vsock_ports__init(saved);
    saved->host = ports.host;
    saved->guest = ports.guest;
    array_append(state->vsock_connections, state->n_vsock_connections, saved);
}

static void vsock_save(struct virtio_device *device, Cube__VirtioState *state)
{
    struct vsock *vsock = vsock_of(device);
    state->vsock_next_port = vsock->next_port;
    for (size_t i = 0; i < vsock->reset_count; i++)
        save_ports(state, vsock->resets[i]);
    struct connection *connection;
    TAILQ_FOREACH (connection, &vsock->connections, link)
        if (connection->state == CONNECTION_REQUESTED || connection->state == CONNECTION_OPEN ||
            connection->reset_due)
            save_ports(state, (struct ports){connection->port, CHANNEL_VSOCK_PORT});
}

static bool vsock_restore(struct virtio_device *device, const Cube__VirtioState *state,
                          struct error *err)
{
    struct vsock *vsock = vsock_of(device);
    if (state->n_vsock_connections > RESETS_MAX)
        return error_set(err, ERROR_CORRUPT, "the saved vsock device has %zu connections",
                         state->n_vsock_connections);
    vsock->next_port = state->vsock_next_port;
    for (size_t i = 0; i < state->n_vsock_connections; i++)
        queue_reset(vsock, state->vsock_connections[i]->host, state->vsock_connections[i]->guest);
    return true;
}

static void vsock_release(struct virtio_device *device)
{
    struct vsock *vsock = vsock_of(device);
    vsock_stop(device);
    event_free(vsock->listener_event);
    event_free(vsock->retry_event);
    close(vsock->listener);
    free(vsock->resets);
}

static const struct virtio_type vsock_type = {
    .name = "vsock",
    .id = VIRTIO_ID_VSOCK,
    .queue_count = QUEUE_COUNT,
    .serve = vsock_serve,
    .stop = vsock_stop,
    .save = vsock_save,
    .restore = vsock_restore,
    .release = vsock_release,
};

struct device *virtio_vsock_new(const struct device_wiring *wiring, int listener, struct error *err)
{
    if (fcntl(listener, F_SETFL, O_NONBLOCK) < 0) {
        error_format_errno(err, "set up the vsock listener");
        close(listener);
        return NULL;
    }
    struct vsock *vsock = xnew(struct vsock);
    TAILQ_INIT(&vsock->connections);
    vsock->listener = listener;
    vsock->listener_readable = true;
    vsock->listener_event = event_new(loop_base(), listener, EV_READ, on_listener, vsock);
    vsock->retry_event = evtimer_new(loop_base(), on_listener, vsock);
    if (!vsock->listener_event || !vsock->retry_event)
        abort();
    vsock->config.guest_cid = VIRTIO_GUEST_CID;
    vsock->virtio.config = &vsock->config;
    vsock->virtio.config_size = sizeof(vsock->config);
    return virtio_device_init(&vsock->virtio, &vsock_type, wiring, err);
}
