/* A balloon that never inflates. It is there for its third queue, on which the guest reports runs
 * of free pages, which the host then takes back. */
#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>

#include "common/base/alloc.h"
#include "hypervisor/virtio/devices.h"
#include "hypervisor/virtio/mmio.h"

enum {
    QUEUE_REPORTS = 2
};

/* Linux reports up to 32 runs of 4 MiB at once. */
#define REPORT_BYTES_MAX (128 * MIB)

/* One report a turn, since each can take milliseconds. */
static bool balloon_serve(struct virtio_device *device)
{
    struct virtq *queue = &device->queues[QUEUE_REPORTS];
    struct virtq_chain chain;
    queue->chain_bytes_max = REPORT_BYTES_MAX;
    if (!virtq_pop(queue, &chain))
        return false;
    for (size_t i = 0; i < chain.writable.count; i++)
        guest_memory_discard(device->wiring.memory, chain.writable.parts[i].iov_base,
                             chain.writable.parts[i].iov_len);
    virtq_push(queue, chain.head, 0);
    return true;
}

static const struct virtio_type balloon_type = {
    .name = "balloon",
    .id = VIRTIO_ID_BALLOON,
    .queue_count = QUEUE_REPORTS + 1,
    .features = VIRTIO_FEATURE(VIRTIO_BALLOON_F_REPORTING),
    .serve = balloon_serve,
};

struct device *virtio_balloon_new(const struct device_wiring *wiring, struct error *err)
{
    static const struct virtio_balloon_config empty;
    struct virtio_device *device = xnew(struct virtio_device);
    device->config = &empty;
    device->config_size = sizeof(empty);
    return virtio_device_init(device, &balloon_type, wiring, err);
}
