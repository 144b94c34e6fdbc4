/* Sealed layers that are made from other files, and not by a guest. */
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "hypervisor/disk/map.h"

enum {
    BATCH_BLOCKS = 256
};

/* Appends blocks to a layer that is being made. */
static bool append(struct layer_index *index, int out, uint32_t block, const uint8_t *data,
                   uint32_t count, struct error *err)
{
    if (!file_write_at(out, data, count * DISK_BLOCK_SIZE, index->slot_count * DISK_BLOCK_SIZE))
        return error_from_errno(err, "write a disk layer");
    for (uint32_t i = 0; i < count; i++)
        layer_index_add(index, block + i, index->slot_count++);
    return true;
}

bool disk_merge(uint64_t size, const int *layers, size_t count, int out, struct error *err)
{
    auto_cleanup(block_map_release) struct block_map map = {0};
    if (!block_map_load(&map, size, layers, count, err))
        return false;
    auto_cleanup(layer_index_release) struct layer_index index = {.disk_size = map.disk_size};
    auto_free uint8_t *data = xmalloc(BATCH_BLOCKS * DISK_BLOCK_SIZE);
    uint32_t end = map.disk_size / DISK_BLOCK_SIZE;

    for (uint32_t block = 0; block_map_next(&map, &block);) {
        struct place place = block_map_get(&map, block);
        if (place.kind == PLACE_ZERO) {
            /* It may still hide data in a layer below those that are merged. */
            layer_index_add(&index, block++, LAYER_NO_SLOT);
            continue;
        }
        uint32_t run = block_map_run(&map, block, MIN(BATCH_BLOCKS, end - block));
        if (!file_read_at(layers[place.layer], data, run * DISK_BLOCK_SIZE,
                          place.slot * DISK_BLOCK_SIZE))
            return error_from_errno(err, "read disk layer %d of %zu", place.layer + 1, count);
        if (!append(&index, out, block, data, run, err))
            return false;
        block += run;
    }
    return layer_index_write(&index, out, err);
}

bool disk_import(int raw, int out, struct error *err)
{
    off_t size = lseek(raw, 0, SEEK_END);
    if (size < 0)
        return error_from_errno(err, "measure the disk image");
    if (!layer_size_valid((uint64_t)size))
        return error_set(err, ERROR_INVALID,
                         "a disk image must be a multiple of %lu bytes up to %lu GiB, not %ld",
                         DISK_BLOCK_SIZE, DISK_SIZE_MAX / GIB, size);
    auto_cleanup(layer_index_release) struct layer_index index = {.disk_size = (uint64_t)size};
    static const uint8_t zeros[DISK_BLOCK_SIZE];
    uint8_t data[DISK_BLOCK_SIZE];

    for (off_t offset = 0; (offset = lseek(raw, offset, SEEK_DATA)) >= 0;) {
        uint32_t block = (uint64_t)offset / DISK_BLOCK_SIZE;
        if (!file_read_at(raw, data, sizeof(data), block * DISK_BLOCK_SIZE))
            return error_from_errno(err, "read the disk image");
        if (memcmp(data, zeros, sizeof(data)) != 0 && !append(&index, out, block, data, 1, err))
            return false;
        offset = (off_t)((block + 1) * DISK_BLOCK_SIZE);
    }
    if (errno != ENXIO)
        return error_from_errno(err, "look for data in the disk image");
    return layer_index_write(&index, out, err);
}
