/* Where the newest copy of each block of a disk is: a chain's indexes flattened into a table of two
 * levels. It takes 8 bytes a block, in those 2 MiB ranges of the disk that were ever written. */
#pragma once

#include "hypervisor/disk/layer.h"

enum place_kind {
    PLACE_NONE, /* no layer mentions the block */
    PLACE_ZERO,
    PLACE_DATA,
};

struct place {
    /* A block that was discarded in the top layer keeps its slot there, for its next write. */
    uint32_t slot;
    uint16_t layer;
    uint8_t kind;
    bool in_top;
};

struct block_map {
    uint64_t disk_size;
    struct map_leaf **leaves;
    size_t leaf_count;
};

/* Lays sealed layers, oldest first, over each other, and numbers them from 0. A `size` of zero
 * means theirs. Release the map even after a failure. */
bool block_map_load(struct block_map *map, uint64_t size, const int *layers, size_t count,
                    struct error *err);
void block_map_release(struct block_map *map);

struct place block_map_get(const struct block_map *map, uint32_t block);
void block_map_set(struct block_map *map, uint32_t block, struct place place);

/* Moves *block on to the first, from it, that some layer mentions. False if there is none. */
bool block_map_next(const struct block_map *map, uint32_t *block);
/* The same for the top layer. Skips the ranges that it has not touched without reading them. */
bool block_map_next_in_top(const struct block_map *map, uint32_t *block);

/* How many blocks from `block`, at most `limit`, are all zeros or are neighbours in one file. */
uint32_t block_map_run(const struct block_map *map, uint32_t block, uint32_t limit);
