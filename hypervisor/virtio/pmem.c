/* Tells the guest where an image layer is mapped. */
#include <linux/virtio_ids.h>
#include <linux/virtio_pmem.h>

#include "common/base/alloc.h"
#include "hypervisor/virtio/devices.h"
#include "hypervisor/virtio/mmio.h"

struct pmem {
    struct virtio_device virtio;
    struct virtio_pmem_config config;
};

/* The one request is a flush, and read-only memory has nothing to flush. */
static size_t pmem_answer(struct virtio_device *device, struct virtq_chain *chain)
{
    (void)device;
    struct virtio_pmem_req request;
    bool known = scatter_take(&chain->readable, &request, sizeof(request)) &&
                 request.type == VIRTIO_PMEM_REQ_TYPE_FLUSH;
    struct virtio_pmem_resp response = {.ret = known ? 0 : UINT32_MAX};
    return scatter_put(&chain->writable, &response, sizeof(response)) ? sizeof(response) : 0;
}

static const struct virtio_type pmem_type = {
    .name = "pmem",
    .id = VIRTIO_ID_PMEM,
    .queue_count = 1,
    .answer = pmem_answer,
};

struct device *virtio_pmem_new(const struct device_wiring *wiring, uint64_t guest_start,
                               uint64_t size, struct error *err)
{
    struct pmem *pmem = xnew(struct pmem);
    pmem->config = (struct virtio_pmem_config){.start = guest_start, .size = size};
    pmem->virtio.config = &pmem->config;
    pmem->virtio.config_size = sizeof(pmem->config);
    return virtio_device_init(&pmem->virtio, &pmem_type, wiring, err);
}
