/* Carries frames between the guest and a tap. Their offload headers pass through, and the host's
 * kernel checks them. */
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_net.h>
#include <string.h>
#include <sys/ioctl.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/log.h"
#include "hypervisor/virtio/devices.h"
#include "hypervisor/virtio/mmio.h"

enum {
    QUEUE_RECEIVE,
    QUEUE_TRANSMIT,
    QUEUE_COUNT
};

enum {
    HEADER_SIZE = sizeof(struct virtio_net_hdr_v1),
    /* The largest IP packet, with an Ethernet header and a VLAN tag. */
    FRAME_SIZE_MAX = HEADER_SIZE + 18 + 65535,
    /* A frame that would need more is dropped. Linux's buffers take it in 45 at most. */
    FRAME_PARTS_MAX = 256,
};

struct net {
    struct virtio_device virtio;
    uint8_t mac[VIRTIO_MAC_SIZE];
    int tap;
    struct event *tap_event;
    bool tap_readable, tap_failed;
    /* How much room to have ready for the next frame, going by the last ones. */
    size_t expected_size;
    /* A frame that waits for buffers, if held_size is not zero. A snapshot's copies lose it. */
    uint8_t *held;
    size_t held_size;
};

/* The receive buffers that have been popped for one frame. */
struct room {
    struct {
        uint16_t head;
        uint32_t size;
    } buffers[FRAME_PARTS_MAX];
    uint16_t buffer_count;
    /* With a spare part for read_frame. */
    struct iovec parts[FRAME_PARTS_MAX + 1];
    size_t part_count, size;
};

enum supply {
    SUPPLY_ENOUGH,
    SUPPLY_LATER,
    SUPPLY_NEVER
};

static struct net *net_of(struct virtio_device *device)
{
    return container_of(device, struct net, virtio);
}

static bool transmit(struct net *net)
{
    struct virtq *queue = &net->virtio.queues[QUEUE_TRANSMIT];
    struct virtq_chain chain;
    for (int i = 0; i < VIRTIO_TURN_REQUESTS; i++) {
        if (!virtq_pop(queue, &chain))
            return false;
        const struct scatter *frame = &chain.readable;
        /* A frame that the tap refuses is lost, as on a wire. */
        if (net->tap >= 0 && !chain.incomplete && frame->size <= FRAME_SIZE_MAX)
            (void)!writev(net->tap, frame->parts, (int)frame->count);
        virtq_push(queue, chain.head, 0);
        /* An answer may be there already, and can then share this turn's interrupt. */
        net->tap_readable = net->tap >= 0;
    }
    return true;
}

/* Pops buffers until they hold `size` bytes. */
static enum supply gather(struct net *net, struct room *room, size_t size)
{
    struct virtq *queue = &net->virtio.queues[QUEUE_RECEIVE];
    bool merging = virtio_device_has(&net->virtio, VIRTIO_NET_F_MRG_RXBUF);
    while (room->size < size) {
        if (room->buffer_count > 0 && (!merging || room->buffer_count == queue->size))
            return SUPPLY_NEVER;
        struct virtq_chain chain;
        const struct scatter *buffer = &chain.writable;
        if (!virtq_pop(queue, &chain))
            return SUPPLY_LATER;
        if (buffer->size < HEADER_SIZE) {
            virtq_fail(queue, "a receive buffer is smaller than a header");
            return SUPPLY_LATER;
        }
        if (buffer->count > FRAME_PARTS_MAX - room->part_count) {
            virtq_rewind(queue, 1, 0);
            return SUPPLY_NEVER;
        }
        /* Each buffer has a part, so there is a place for it too. */
        room->buffers[room->buffer_count].head = chain.head;
        room->buffers[room->buffer_count++].size = (uint32_t)buffer->size;
        memcpy(room->parts + room->part_count, buffer->parts, buffer->count * sizeof(struct iovec));
        room->part_count += buffer->count;
        room->size += buffer->size;
    }
    return SUPPLY_ENOUGH;
}

/* Hands the guest the buffers that hold the first `size` bytes, and puts the others back. */
static void release_room(struct net *net, struct room *room, size_t size)
{
    struct virtq *queue = &net->virtio.queues[QUEUE_RECEIVE];
    uint16_t used = 0;
    for (; size > 0; used++) {
        size_t taken = MIN(room->buffers[used].size, size);
        virtq_push(queue, room->buffers[used].head, taken);
        size -= taken;
    }
    virtq_rewind(queue, room->buffer_count - used, 0);
    room->buffer_count = room->part_count = room->size = 0;
}

/* Copies the held frame's bytes from `from` up to `to` to the same place in the room. */
static void fill_room(const struct net *net, const struct room *room, size_t from, size_t to)
{
    size_t start = 0;
    for (const struct iovec *part = room->parts; from < to; start += part++->iov_len) {
        if (from >= start + part->iov_len)
            continue;
        size_t size = MIN(to, start + part->iov_len) - from;
        memcpy((uint8_t *)part->iov_base + (from - start), net->held + from, size);
        from += size;
    }
}

/* The frame's first `placed` bytes are in the room already. */
static void complete_frame(struct net *net, const struct room *room, size_t placed)
{
    const size_t count_at = offsetof(struct virtio_net_hdr_v1, num_buffers);
    uint16_t count = 0;
    for (size_t size = 0; size < net->held_size; count++)
        size += room->buffers[count].size;
    memcpy(net->held + count_at, &count, sizeof(count));
    fill_room(net, room, count_at, count_at + sizeof(count));
    fill_room(net, room, placed, net->held_size);
}

/* Reads straight into the room. What does not fit there goes to its own place in `held`. */
static bool read_frame(struct net *net, struct room *room)
{
    size_t direct = MIN(room->size, FRAME_SIZE_MAX);
    room->parts[room->part_count] = (struct iovec){net->held + direct, FRAME_SIZE_MAX - direct};
    ssize_t size = readv(net->tap, room->parts, (int)room->part_count + 1);
    if (size > 0) {
        net->held_size = MIN((size_t)size, FRAME_SIZE_MAX);
        net->expected_size = MAX(net->held_size, net->expected_size - net->expected_size / 8);
        return true;
    }
    net->tap_readable = false;
    if (size < 0 && errno != EAGAIN) {
        log_warn("the guest gets no more frames: read the tap: %s", strerror(errno));
        net->tap_failed = true;
        event_del(net->tap_event);
    }
    return false;
}

/* Gives the guest one frame, or drops one that can never fit. False if it must wait for either. */
static bool receive_frame(struct net *net)
{
    struct room room;
    room.buffer_count = room.part_count = room.size = 0;
    size_t placed = 0;
    if (net->held_size == 0) {
        if (!net->tap_readable || net->tap_failed)
            return false;
        if (gather(net, &room, net->expected_size) == SUPPLY_LATER)
            release_room(net, &room, 0);
        if (!read_frame(net, &room)) {
            release_room(net, &room, 0);
            return false;
        }
        placed = MIN(room.size, net->held_size);
    }
    enum supply supply =
        net->held_size < HEADER_SIZE ? SUPPLY_NEVER : gather(net, &room, net->held_size);
    if (supply == SUPPLY_ENOUGH)
        complete_frame(net, &room, placed);
    else if (supply == SUPPLY_LATER)
        scatter_take(&(struct scatter){room.parts, room.part_count, room.size}, net->held, placed);
    release_room(net, &room, supply == SUPPLY_ENOUGH ? net->held_size : 0);
    if (supply == SUPPLY_LATER)
        return false;
    net->held_size = 0;
    return true;
}

static bool receive(struct net *net)
{
    for (int i = 0; i < VIRTIO_TURN_REQUESTS; i++) {
        if (!receive_frame(net))
            return false;
    }
    return true;
}

static bool net_serve(struct virtio_device *device)
{
    bool more = transmit(net_of(device));
    return receive(net_of(device)) || more;
}

static void on_tap(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct net *net = argument;
    net->tap_readable = true;
    virtio_device_run(&net->virtio);
}

/* The tap may hand over only the kinds of unfinished frame that the driver takes. */
static void net_start(struct virtio_device *device)
{
    struct net *net = net_of(device);
    unsigned long offloads = 0;
    if (virtio_device_has(device, VIRTIO_NET_F_GUEST_CSUM))
        offloads = TUN_F_CSUM |
                   (virtio_device_has(device, VIRTIO_NET_F_GUEST_TSO4) ? TUN_F_TSO4 : 0) |
                   (virtio_device_has(device, VIRTIO_NET_F_GUEST_TSO6) ? TUN_F_TSO6 : 0);
    if (net->tap >= 0)
        (void)ioctl(net->tap, TUNSETOFFLOAD, offloads);
    net->held_size = 0;
}

static void net_release(struct virtio_device *device)
{
    struct net *net = net_of(device);
    if (net->tap_event)
        event_free(net->tap_event);
    close_fd(&net->tap);
    free(net->held);
}

static const struct virtio_type net_type = {
    .name = "network",
    .id = VIRTIO_ID_NET,
    .queue_count = QUEUE_COUNT,
    .features = VIRTIO_FEATURE(VIRTIO_NET_F_MAC) | VIRTIO_FEATURE(VIRTIO_NET_F_MRG_RXBUF) |
                VIRTIO_FEATURE(VIRTIO_NET_F_CSUM) | VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_CSUM) |
                VIRTIO_FEATURE(VIRTIO_NET_F_HOST_TSO4) | VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_TSO4) |
                VIRTIO_FEATURE(VIRTIO_NET_F_HOST_TSO6) | VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_TSO6),
    .serve = net_serve,
    .start = net_start,
    .release = net_release,
};

static bool attach_tap(struct net *net, struct error *err)
{
    int header_size = HEADER_SIZE;
    /* The user-mode switch gives a socket in place of a tap, whose header has this size already. */
    if ((ioctl(net->tap, TUNSETVNETHDRSZ, &header_size) < 0 && errno != ENOTTY) ||
        fcntl(net->tap, F_SETFL, O_NONBLOCK) < 0)
        return error_from_errno(err, "set up the tap");
    net->held = xmalloc(FRAME_SIZE_MAX);
    net->tap_event = event_new(loop_base(), net->tap, EV_READ | EV_PERSIST | EV_ET, on_tap, net);
    if (!net->tap_event || event_add(net->tap_event, NULL) < 0)
        return error_from_errno(err, "watch the tap");
    return true;
}

struct device *virtio_net_new(const struct device_wiring *wiring, int tap,
                              const uint8_t mac[VIRTIO_MAC_SIZE], struct error *err)
{
    struct net *net = xnew(struct net);
    net->tap = tap;
    memcpy(net->mac, mac, sizeof(net->mac));
    net->virtio.config = net->mac;
    net->virtio.config_size = sizeof(net->mac);
    struct device *device = virtio_device_init(&net->virtio, &net_type, wiring, err);
    if (device && tap >= 0 && !attach_tap(net, err)) {
        device->ops->free(device);
        return NULL;
    }
    return device;
}
