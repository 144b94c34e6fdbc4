/* A memory balloon that is never inflated. Its one use is free page reporting: the guest names
 * pages that it has freed, and the host takes them back. */
#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>

#include "common/base/alloc.h"
#include "hypervisor/virtio/devices.h"
#include "hypervisor/virtio/mmio.h"

/* Linux gives no number to the queues of features that are not offered. */
enum {
    QUEUE_INFLATE,
    QUEUE_DEFLATE,
    QUEUE_REPORTS,
    QUEUE_COUNT
};

static void balloon_start(struct virtio_device *device)
{
    device->queues[QUEUE_REPORTS].names_pages = true;
}

/* One request of each queue a turn, since a report can take milliseconds. Pages that a driver puts
 * in the balloon unasked stay as they are. */
static bool balloon_serve(struct virtio_device *device)
{
    bool served = false;
    for (size_t i = 0; i < QUEUE_COUNT; i++) {
        struct virtq_chain chain;
        if (!virtq_pop(&device->queues[i], &chain))
            continue;
        if (i == QUEUE_REPORTS && virtio_device_has(device, VIRTIO_BALLOON_F_REPORTING)) {
            for (size_t j = 0; j < chain.writable.count; j++)
                guest_memory_discard(device->wiring.memory, chain.writable.parts[j].iov_base,
                                     chain.writable.parts[j].iov_len);
        }
        virtq_push(&device->queues[i], chain.head, 0);
        served = true;
    }
    return served;
}

/* Without PAGE_POISON, the driver expects nothing of what a reported page holds afterwards. */
static const struct virtio_type balloon_type = {
    .name = "balloon",
    .id = VIRTIO_ID_BALLOON,
    .queue_count = QUEUE_COUNT,
    .features = VIRTIO_FEATURE(VIRTIO_BALLOON_F_REPORTING),
    .start = balloon_start,
    .serve = balloon_serve,
};

struct device *virtio_balloon_new(const struct device_wiring *wiring, struct error *err)
{
    /* With no config, the number of pages that the host asks for reads as zero. */
    return virtio_device_init(xnew(struct virtio_device), &balloon_type, wiring, err);
}
