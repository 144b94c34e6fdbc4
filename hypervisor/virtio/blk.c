/* The writable disk. It offers no flush, since a running sandbox does not outlive its host: data
 * becomes durable when a checkpoint seals it. */
#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "hypervisor/virtio/devices.h"
#include "hypervisor/virtio/mmio.h"

enum {
    SECTOR_SIZE = 512,
    /* Two requests fit in the queue, each with its header and status. Linux's largest, of 1.25 MiB,
     * is not split however scattered its pages are. */
    SEGMENTS_MAX = VIRTQ_SIZE_MAX / 2 - 2,
    SEGMENT_BYTES_MAX = VIRTQ_CHAIN_BYTES_MAX / (SEGMENTS_MAX + 2),
    DISCARD_SECTORS_MAX = GIB / SECTOR_SIZE,
};

struct blk {
    struct virtio_device virtio;
    struct virtio_blk_config config;
    struct disk *disk;
    bool failure_logged;
};

/* Out of range, and so refused by the disk, if it overflows. */
static uint64_t sector_offset(uint64_t sector)
{
    return sector <= DISK_SIZE_MAX / SECTOR_SIZE ? sector * SECTOR_SIZE : UINT64_MAX;
}

static bool discard(struct blk *blk, struct scatter *request, struct error *err)
{
    struct virtio_blk_discard_write_zeroes range;
    if (!scatter_take(request, &range, sizeof(range)) || request->size > 0 ||
        range.num_sectors > DISCARD_SECTORS_MAX)
        return error_set(err, ERROR_INVALID, "a discard must be one range within the limit");
    return disk_discard(blk->disk, sector_offset(range.sector), sector_offset(range.num_sectors),
                        err);
}

/* Returns the status. `in` is the writable part of the request, without the status. */
static uint8_t perform(struct blk *blk, struct scatter *out, const struct scatter *in)
{
    struct virtio_blk_outhdr header;
    if (!scatter_take(out, &header, sizeof(header)))
        return VIRTIO_BLK_S_IOERR;
    uint64_t offset = sector_offset(header.sector);
    struct error err;
    bool done;
    switch (header.type) {
    case VIRTIO_BLK_T_IN:
        done = disk_read(blk->disk, in->parts, in->count, offset, &err);
        break;
    case VIRTIO_BLK_T_OUT:
        done = disk_write(blk->disk, out->parts, out->count, offset, &err);
        break;
    case VIRTIO_BLK_T_DISCARD:
    case VIRTIO_BLK_T_WRITE_ZEROES:
        done = discard(blk, out, &err);
        break;
    default:
        return VIRTIO_BLK_S_UNSUPP;
    }
    if (!done && err.code != ERROR_INVALID && !blk->failure_logged) {
        log_error("%s", err.message);
        blk->failure_logged = true;
    }
    return done ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_IOERR;
}

static size_t blk_answer(struct virtio_device *device, struct virtq_chain *chain)
{
    struct scatter *in = &chain->writable;
    size_t size = in->size;
    if (size == 0) {
        virtq_fail(&device->queues[0], "a request has no room for its status");
        return 0;
    }
    const struct iovec *last = &in->parts[in->count - 1];
    uint8_t *status = (uint8_t *)last->iov_base + last->iov_len - 1;
    scatter_limit(in, size - 1);
    *status = chain->incomplete
                  ? VIRTIO_BLK_S_IOERR
                  : perform(container_of(device, struct blk, virtio), &chain->readable, in);
    return size;
}

static const struct virtio_type blk_type = {
    .name = "block",
    .id = VIRTIO_ID_BLOCK,
    .queue_count = 1,
    .queue_size = VIRTQ_SIZE_MAX,
    .features = VIRTIO_FEATURE(VIRTIO_BLK_F_SIZE_MAX) | VIRTIO_FEATURE(VIRTIO_BLK_F_SEG_MAX) |
                VIRTIO_FEATURE(VIRTIO_BLK_F_BLK_SIZE) | VIRTIO_FEATURE(VIRTIO_BLK_F_DISCARD) |
                VIRTIO_FEATURE(VIRTIO_BLK_F_WRITE_ZEROES),
    .answer = blk_answer,
};

struct device *virtio_blk_new(const struct device_wiring *wiring, struct disk *disk,
                              struct error *err)
{
    struct blk *blk = xnew(struct blk);
    blk->disk = disk;
    blk->config = (struct virtio_blk_config){
        .capacity = disk_size(disk) / SECTOR_SIZE,
        .size_max = SEGMENT_BYTES_MAX,
        .seg_max = SEGMENTS_MAX,
        .blk_size = DISK_BLOCK_SIZE,
        .max_discard_sectors = DISCARD_SECTORS_MAX,
        .max_discard_seg = 1,
        .discard_sector_alignment = DISK_BLOCK_SIZE / SECTOR_SIZE,
        .max_write_zeroes_sectors = DISCARD_SECTORS_MAX,
        .max_write_zeroes_seg = 1,
        .write_zeroes_may_unmap = 1,
    };
    blk->virtio.config = &blk->config;
    blk->virtio.config_size = sizeof(blk->config);
    return virtio_device_init(&blk->virtio, &blk_type, wiring, err);
}
