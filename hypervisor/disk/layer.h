/* The file of a sealed layer:
 *
 *     slots     blocks of data, in the order in which they were first written
 *     index     struct layer_extent, ordered by block and not overlapping
 *     trailer   magic, version, disk size, both counts, and an XXH3 of the index and itself
 *
 * Numbers are little-endian. A top layer has the slots only. */
#pragma once

#include "hypervisor/disk/disk.h"

enum {
    LAYER_VERSION = 1
};

/* In place of a slot: the blocks read as zeros, whatever older layers hold. */
#define LAYER_NO_SLOT UINT32_MAX

struct layer_extent {
    uint32_t block, count;
    uint32_t slot;
};

/* Zeroed is empty. */
struct layer_index {
    uint64_t disk_size;
    uint32_t slot_count;
    struct layer_extent *extents;
    size_t extent_count, extent_capacity;
};

bool layer_size_valid(uint64_t disk_size);
/* The largest that a layer of such a disk can be. */
uint64_t layer_file_size_max(uint64_t disk_size);

/* Adds a block that lies after all that the index has. */
void layer_index_add(struct layer_index *index, uint32_t block, uint32_t slot);
void layer_index_release(struct layer_index *index);

/* Ends the file with the index, after its slots. */
bool layer_index_write(const struct layer_index *index, int fd, struct error *err);
/* Reads and checks the index. Release it even after a failure. */
bool layer_index_read(struct layer_index *index, int fd, struct error *err);
