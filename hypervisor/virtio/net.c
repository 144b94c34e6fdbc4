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
};

struct net {
    struct virtio_device virtio;
    uint8_t mac[VIRTIO_MAC_SIZE];
    int tap;
    struct event *tap_event;
    bool tap_readable;
    /* A frame that waits for buffers, if held_size is not zero. A snapshot's copies lose it. */
    uint8_t *held;
    size_t held_size;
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
    }
    return true;
}

/* Gives the held frame to the guest, or drops it if it can never fit. False if it must wait. */
static bool deliver(struct net *net)
{
    struct virtq *queue = &net->virtio.queues[QUEUE_RECEIVE];
    struct virtq_chain first, next;
    if (!virtq_pop(queue, &first))
        return false;
    if (first.writable.size < HEADER_SIZE)
        return virtq_fail(queue, "a receive buffer is smaller than a header");
    size_t first_size = MIN(first.writable.size, net->held_size);
    if (first_size < net->held_size && !virtio_device_has(&net->virtio, VIRTIO_NET_F_MRG_RXBUF)) {
        virtq_rewind(queue, 1, 0);
        return true;
    }
    virtq_push(queue, first.head, first_size);

    uint16_t buffers = 1;
    for (size_t done = first_size; done < net->held_size; buffers++) {
        if (buffers == queue->size || !virtq_pop(queue, &next)) {
            virtq_rewind(queue, buffers, buffers);
            return buffers == queue->size;
        }
        size_t size = MIN(next.writable.size, net->held_size - done);
        scatter_put(&next.writable, net->held + done, size);
        virtq_push(queue, next.head, size);
        done += size;
    }
    memcpy(net->held + offsetof(struct virtio_net_hdr_v1, num_buffers), &buffers, sizeof(buffers));
    scatter_put(&first.writable, net->held, first_size);
    return true;
}

static bool hold_next_frame(struct net *net)
{
    if (!net->tap_readable)
        return false;
    ssize_t size = read(net->tap, net->held, FRAME_SIZE_MAX);
    if (size >= HEADER_SIZE) {
        net->held_size = MIN((size_t)size, FRAME_SIZE_MAX);
        return true;
    }
    net->tap_readable = false;
    if (size >= 0 || errno == EAGAIN || errno == EINTR)
        event_add(net->tap_event, NULL);
    else
        log_warn("the guest gets no more frames: read the tap: %s", strerror(errno));
    return false;
}

static bool receive(struct net *net)
{
    for (int i = 0; i < VIRTIO_TURN_REQUESTS; i++) {
        if ((net->held_size == 0 && !hold_next_frame(net)) || !deliver(net))
            return false;
        net->held_size = 0;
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
    net->tap_event = event_new(loop_base(), net->tap, EV_READ, on_tap, net);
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
