/* Entropy from the host's kernel. */
#include <linux/virtio_ids.h>

#include "common/base/alloc.h"
#include "common/base/random.h"
#include "hypervisor/virtio/devices.h"
#include "hypervisor/virtio/mmio.h"

enum {
    REQUEST_BYTES_MAX = 256
};

static size_t rng_answer(struct virtio_device *device, struct virtq_chain *chain)
{
    (void)device;
    uint8_t bytes[REQUEST_BYTES_MAX];
    size_t size = MIN(sizeof(bytes), chain->writable.size);
    random_bytes(bytes, size);
    scatter_put(&chain->writable, bytes, size);
    return size;
}

static const struct virtio_type rng_type = {
    .name = "entropy",
    .id = VIRTIO_ID_RNG,
    .queue_count = 1,
    .answer = rng_answer,
};

struct device *virtio_rng_new(const struct device_wiring *wiring, struct error *err)
{
    return virtio_device_init(xnew(struct virtio_device), &rng_type, wiring, err);
}
