#include "hypervisor/disk/map.h"

#include "common/base/alloc.h"
#include "common/base/cleanup.h"

enum {
    LEAF_BLOCKS = 512
};

struct map_leaf {
    uint32_t in_top; /* how many of its places are */
    struct place places[LEAF_BLOCKS];
};

static bool start(struct block_map *map, uint64_t size, struct error *err)
{
    if (!layer_size_valid(size))
        return error_set(err, ERROR_INVALID,
                         "a disk's size must be a multiple of %lu bytes up to %lu GiB, not %lu",
                         DISK_BLOCK_SIZE, DISK_SIZE_MAX / GIB, size);
    map->disk_size = size;
    map->leaf_count = howmany(size / DISK_BLOCK_SIZE, LEAF_BLOCKS);
    map->leaves = xcalloc(map->leaf_count, sizeof(void *));
    return true;
}

static bool lay_over(struct block_map *map, int fd, uint16_t layer, struct error *err)
{
    auto_cleanup(layer_index_release) struct layer_index index = {0};
    if (!layer_index_read(&index, fd, err) || (!map->leaves && !start(map, index.disk_size, err)))
        return false;
    if (index.disk_size != map->disk_size)
        return error_set(err, ERROR_CORRUPT, "it belongs to a disk of %lu bytes, not %lu",
                         index.disk_size, map->disk_size);
    for (size_t i = 0; i < index.extent_count; i++) {
        const struct layer_extent *extent = &index.extents[i];
        for (uint32_t n = 0; n < extent->count; n++) {
            struct place place = {.kind = PLACE_ZERO, .slot = LAYER_NO_SLOT};
            if (extent->slot != LAYER_NO_SLOT)
                place =
                    (struct place){.kind = PLACE_DATA, .slot = extent->slot + n, .layer = layer};
            block_map_set(map, extent->block + n, place);
        }
    }
    return true;
}

bool block_map_load(struct block_map *map, uint64_t size, const int *layers, size_t count,
                    struct error *err)
{
    *map = (struct block_map){0};
    if (count > DISK_DEPTH_MAX)
        return error_set(err, ERROR_INVALID, "a disk has at most %d layers, not %zu",
                         DISK_DEPTH_MAX, count);
    if ((size > 0 || count == 0) && !start(map, size, err))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!lay_over(map, layers[i], (uint16_t)i, err))
            return error_prefix(err, "disk layer %zu of %zu", i + 1, count);
    return true;
}

void block_map_release(struct block_map *map)
{
    for (size_t i = 0; i < map->leaf_count; i++)
        free(map->leaves[i]);
    free(map->leaves);
    *map = (struct block_map){0};
}

struct place block_map_get(const struct block_map *map, uint32_t block)
{
    const struct map_leaf *leaf = map->leaves[block / LEAF_BLOCKS];
    return leaf ? leaf->places[block % LEAF_BLOCKS] : (struct place){0};
}

void block_map_set(struct block_map *map, uint32_t block, struct place place)
{
    struct map_leaf **leaf = &map->leaves[block / LEAF_BLOCKS];
    if (!*leaf)
        *leaf = xnew(struct map_leaf);
    struct place *stored = &(*leaf)->places[block % LEAF_BLOCKS];
    (*leaf)->in_top += place.in_top - stored->in_top;
    *stored = place;
}

static bool find(const struct block_map *map, uint32_t *block, bool top_only)
{
    for (uint32_t at = *block; at / LEAF_BLOCKS < map->leaf_count; at++) {
        const struct map_leaf *leaf = map->leaves[at / LEAF_BLOCKS];
        if (!leaf || (top_only && leaf->in_top == 0)) {
            at |= LEAF_BLOCKS - 1;
            continue;
        }
        const struct place *place = &leaf->places[at % LEAF_BLOCKS];
        if (top_only ? place->in_top : place->kind != PLACE_NONE) {
            *block = at;
            return true;
        }
    }
    return false;
}

bool block_map_next(const struct block_map *map, uint32_t *block)
{
    return find(map, block, false);
}

bool block_map_next_in_top(const struct block_map *map, uint32_t *block)
{
    return find(map, block, true);
}

uint32_t block_map_run(const struct block_map *map, uint32_t block, uint32_t limit)
{
    struct place first = block_map_get(map, block);
    uint32_t count = 1;
    for (; count < limit; count++) {
        struct place next = block_map_get(map, block + count);
        if (next.kind != first.kind)
            break;
        if (first.kind == PLACE_DATA &&
            (next.layer != first.layer || next.slot != first.slot + count))
            break;
    }
    return count;
}
