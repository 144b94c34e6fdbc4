/* A sealed layer: some blocks of a disk, in one sparse file.
 *
 *     0           each block that the layer holds, at its offset on the disk; holes elsewhere
 *     disk size   the index: struct disk_extent, in order and not overlapping
 *     the end     a trailer: magic, version, disk size, extent count, checksum of itself and index
 *
 * Numbers are little-endian and checksums are XXH3. Copy a layer with a tool that keeps holes. All
 * calls block, and borrow their descriptors. */
#pragma once

#include "common/base/error.h"

#define DISK_BLOCK_SIZE ((uint64_t)4096)
#define DISK_SIZE_MAX (1024 * GIB)

enum {
    DISK_LAYER_VERSION = 1,
    /* The most blocks in an extent of data. */
    DISK_EXTENT_BLOCKS_MAX = 256,
};

enum disk_extent_kind {
    DISK_EXTENT_DATA = 1,
    /* Hides what older layers hold. */
    DISK_EXTENT_ZERO = 2,
};

struct disk_extent {
    uint64_t block;
    uint32_t count;
    uint32_t kind;
    uint64_t checksum; /* of the data, or 0 */
};

struct disk_layer {
    uint64_t disk_size;
    struct disk_extent *extents;
    size_t extent_count, extent_capacity;
};

/* Reads and checks the index. ERROR_CORRUPT says what is wrong with it. */
bool disk_layer_load(int fd, struct disk_layer *layer, struct error *err);
void disk_layer_release(struct disk_layer *layer);
/* Adds blocks that lie after all that the layer has. */
void disk_layer_add(struct disk_layer *layer, uint64_t block, uint64_t count,
                    enum disk_extent_kind kind);
/* Checksums the blocks that `layer` lists, which `fd` holds, appends the index and syncs. */
bool disk_layer_seal(int fd, struct disk_layer *layer, struct error *err);

/* Checks the index and every block. ERROR_CORRUPT names the first damage. */
bool disk_layer_verify(int fd, struct error *err);
/* Makes the empty file `out` a sealed layer that stands for `count` neighbouring ones, oldest
 * first. Checks the data that it copies. */
bool disk_layer_merge(const int *layers, size_t count, int out, struct error *err);
