#include "hypervisor/disk/disk.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "hypervisor/disk/map.h"
#include "hypervisor/memory/scatter.h"

struct layer {
    int fd;        /* -1 if the number is free */
    uint32_t live; /* how many blocks have their newest data here */
};

struct disk {
    struct block_map map;
    struct layer *layers;
    size_t layer_count;
    uint16_t top;
    uint32_t top_slots;
    bool changed;
};

static uint16_t add_layer(struct disk *disk, int fd)
{
    size_t number = 0;
    while (number < disk->layer_count && disk->layers[number].fd >= 0)
        number++;
    if (number == disk->layer_count)
        array_append(disk->layers, disk->layer_count, (struct layer){0});
    disk->layers[number] = (struct layer){.fd = fd};
    return (uint16_t)number;
}

static void close_dead_layers(struct disk *disk)
{
    for (size_t i = 0; i < disk->layer_count; i++)
        if (i != disk->top && disk->layers[i].live == 0)
            close_fd(&disk->layers[i].fd);
}

struct disk *disk_open(uint64_t size, const int *sealed, size_t count, int top, struct error *err)
{
    struct disk *disk = xnew(struct disk);
    disk->layers = xcalloc(count + 1, sizeof(struct layer));
    disk->layer_count = count + 1;
    for (size_t i = 0; i <= count; i++)
        disk->layers[i].fd = i < count ? sealed[i] : top;
    disk->top = (uint16_t)count;
    if (!block_map_load(&disk->map, size, sealed, count, err)) {
        disk_close(disk);
        return NULL;
    }
    for (uint32_t block = 0; block_map_next(&disk->map, &block); block++) {
        struct place place = block_map_get(&disk->map, block);
        disk->layers[place.layer].live += place.kind == PLACE_DATA;
    }
    close_dead_layers(disk);
    return disk;
}

void disk_close(struct disk *disk)
{
    if (!disk)
        return;
    for (size_t i = 0; i < disk->layer_count; i++)
        close_fd(&disk->layers[i].fd);
    block_map_release(&disk->map);
    free(disk->layers);
    free(disk);
}

uint64_t disk_size(const struct disk *disk)
{
    return disk->map.disk_size;
}

bool disk_changed(const struct disk *disk)
{
    return disk->changed;
}

static bool check_range(const struct disk *disk, uint64_t offset, uint64_t length,
                        struct error *err)
{
    if ((offset | length) % DISK_BLOCK_SIZE != 0 || offset > disk_size(disk) ||
        length > disk_size(disk) - offset)
        return error_set(err, ERROR_INVALID, "%lu bytes at %lu are not whole blocks of the disk",
                         length, offset);
    return true;
}

/* Sets up `data`, whose array has room for IOV_MAX parts, as a copy of the caller's. */
static bool begin_transfer(const struct disk *disk, struct scatter *data, const struct iovec *parts,
                           size_t count, uint64_t offset, struct error *err)
{
    if (count > IOV_MAX)
        return error_set(err, ERROR_INVALID, "a disk request has at most %d parts", IOV_MAX);
    for (size_t i = 0; i < count; i++) {
        data->parts[data->count++] = parts[i];
        data->size += parts[i].iov_len;
    }
    return check_range(disk, offset, data->size, err);
}

bool disk_read(struct disk *disk, const struct iovec *parts, size_t count, uint64_t offset,
               struct error *err)
{
    struct iovec copy[IOV_MAX];
    struct scatter data = {.parts = copy};
    if (!begin_transfer(disk, &data, parts, count, offset, err))
        return false;
    for (uint32_t block = offset / DISK_BLOCK_SIZE; data.size > 0;) {
        struct place place = block_map_get(&disk->map, block);
        uint32_t run = block_map_run(&disk->map, block, data.size / DISK_BLOCK_SIZE);
        if (place.kind != PLACE_DATA)
            scatter_put(&data, NULL, run * DISK_BLOCK_SIZE);
        else if (!scatter_read_at(&data, disk->layers[place.layer].fd, run * DISK_BLOCK_SIZE,
                                  place.slot * DISK_BLOCK_SIZE))
            return error_from_errno(err, "read block %u of the disk", block);
        block += run;
    }
    return true;
}

/* The slot that a block already has in the top layer, or LAYER_NO_SLOT. */
static uint32_t top_slot(const struct disk *disk, uint32_t block)
{
    struct place place = block_map_get(&disk->map, block);
    return place.in_top ? place.slot : LAYER_NO_SLOT;
}

/* How many blocks from `block`, at most `limit`, all lack a slot or have neighbouring ones. */
static uint32_t top_run(const struct disk *disk, uint32_t block, uint32_t limit)
{
    uint32_t first = top_slot(disk, block), count = 1;
    while (count < limit &&
           top_slot(disk, block + count) == (first == LAYER_NO_SLOT ? first : first + count))
        count++;
    return count;
}

static void move_to_top(struct disk *disk, uint32_t block, enum place_kind kind, uint32_t slot)
{
    struct place old = block_map_get(&disk->map, block);
    disk->layers[old.layer].live -= old.kind == PLACE_DATA;
    disk->layers[disk->top].live += kind == PLACE_DATA;
    block_map_set(&disk->map, block,
                  (struct place){.slot = slot, .layer = disk->top, .kind = kind, .in_top = true});
    disk->changed = true;
}

bool disk_write(struct disk *disk, const struct iovec *parts, size_t count, uint64_t offset,
                struct error *err)
{
    struct iovec copy[IOV_MAX];
    struct scatter data = {.parts = copy};
    if (!begin_transfer(disk, &data, parts, count, offset, err))
        return false;
    for (uint32_t block = offset / DISK_BLOCK_SIZE; data.size > 0;) {
        uint32_t run = top_run(disk, block, data.size / DISK_BLOCK_SIZE);
        uint32_t slot = top_slot(disk, block);
        if (slot == LAYER_NO_SLOT)
            slot = disk->top_slots;
        if (!scatter_write_at(&data, disk->layers[disk->top].fd, run * DISK_BLOCK_SIZE,
                              slot * DISK_BLOCK_SIZE))
            return error_from_errno(err, "write block %u of the disk", block);
        disk->top_slots = MAX(disk->top_slots, slot + run);
        for (uint32_t i = 0; i < run; i++)
            move_to_top(disk, block++, PLACE_DATA, slot + i);
    }
    return true;
}

bool disk_discard(struct disk *disk, uint64_t offset, uint64_t length, struct error *err)
{
    if (!check_range(disk, offset, length, err))
        return false;
    uint32_t end = (offset + length) / DISK_BLOCK_SIZE;
    for (uint32_t block = offset / DISK_BLOCK_SIZE; block < end;) {
        uint32_t run = top_run(disk, block, end - block);
        uint32_t slot = top_slot(disk, block);
        /* Only the space is at stake: the map hides the old data either way. */
        if (slot != LAYER_NO_SLOT)
            (void)fallocate(disk->layers[disk->top].fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                            (off_t)(slot * DISK_BLOCK_SIZE), (off_t)(run * DISK_BLOCK_SIZE));
        for (; run > 0; run--, block++)
            if (block_map_get(&disk->map, block).kind == PLACE_DATA)
                move_to_top(disk, block, PLACE_ZERO, top_slot(disk, block));
    }
    return true;
}

/* A sandbox can be checkpointed any number of times without a restore, and must not hold a
 * descriptor for each. Past a limit, the layer with the least left in it is copied up. */
static bool limit_open_layers(struct disk *disk, struct error *err)
{
    size_t in_use = 0, smallest = 0;
    for (size_t i = 0; i < disk->layer_count; i++) {
        uint32_t live = disk->layers[i].live;
        if (i != disk->top && live > 0 && (in_use++ == 0 || live < disk->layers[smallest].live))
            smallest = i;
    }
    if (in_use < DISK_OPEN_LAYERS_MAX)
        return true;
    for (uint32_t block = 0; block_map_next(&disk->map, &block); block++) {
        struct place place = block_map_get(&disk->map, block);
        if (place.kind != PLACE_DATA || place.layer != smallest)
            continue;
        char data[DISK_BLOCK_SIZE];
        struct iovec part = {data, sizeof(data)};
        if (!disk_read(disk, &part, 1, block * DISK_BLOCK_SIZE, err) ||
            !disk_write(disk, &part, 1, block * DISK_BLOCK_SIZE, err))
            return false;
    }
    return true;
}

bool disk_seal(struct disk *disk, int new_top, struct error *err)
{
    auto_close int next = new_top;
    if (!limit_open_layers(disk, err))
        return false;

    auto_cleanup(layer_index_release) struct layer_index index = {
        .disk_size = disk_size(disk),
        .slot_count = disk->top_slots,
    };
    for (uint32_t block = 0; block_map_next_in_top(&disk->map, &block); block++) {
        struct place place = block_map_get(&disk->map, block);
        layer_index_add(&index, block, place.kind == PLACE_DATA ? place.slot : LAYER_NO_SLOT);
    }
    if (!layer_index_write(&index, disk->layers[disk->top].fd, err))
        return false;

    for (uint32_t block = 0; block_map_next_in_top(&disk->map, &block); block++) {
        struct place place = block_map_get(&disk->map, block);
        place.in_top = false;
        block_map_set(&disk->map, block, place);
    }
    disk->top = add_layer(disk, take_fd(&next));
    disk->top_slots = 0;
    disk->changed = false;
    close_dead_layers(disk);
    return true;
}

void disk_reopen(struct disk *disk, int fd)
{
    struct stat wanted, held;
    bool known = fstat(fd, &wanted) == 0;
    for (size_t i = 0; known && i < disk->layer_count; i++) {
        if (i != disk->top && fstat(disk->layers[i].fd, &held) == 0 &&
            held.st_dev == wanted.st_dev && held.st_ino == wanted.st_ino) {
            close(disk->layers[i].fd);
            disk->layers[i].fd = fd;
            return;
        }
    }
    close(fd);
}
