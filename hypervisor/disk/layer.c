#include "hypervisor/disk/layer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/base/alloc.h"
#include "common/base/file.h"

static const char MAGIC[8] = "CUBEDISK";

/* Every version ends with the last two fields. */
struct __attribute__((packed)) trailer {
    uint64_t checksum;
    uint64_t disk_size;
    uint32_t slot_count, extent_count;
    uint32_t version;
    char magic[sizeof(MAGIC)];
};

static uint64_t checksum(struct trailer trailer, const struct layer_index *index)
{
    trailer.checksum =
        XXH3_64bits(index->extents, index->extent_count * sizeof(struct layer_extent));
    return XXH3_64bits(&trailer, sizeof(trailer));
}

bool layer_size_valid(uint64_t disk_size)
{
    return disk_size > 0 && disk_size <= DISK_SIZE_MAX && disk_size % DISK_BLOCK_SIZE == 0;
}

uint64_t layer_file_size_max(uint64_t disk_size)
{
    return disk_size + disk_size / DISK_BLOCK_SIZE * sizeof(struct layer_extent) +
           sizeof(struct trailer);
}

void layer_index_add(struct layer_index *index, uint32_t block, uint32_t slot)
{
    if (index->extent_count > 0) {
        struct layer_extent *last = &index->extents[index->extent_count - 1];
        uint32_t next_slot = last->slot == LAYER_NO_SLOT ? LAYER_NO_SLOT : last->slot + last->count;
        if (block == last->block + last->count && slot == next_slot) {
            last->count++;
            return;
        }
    }
    if (index->extent_count == index->extent_capacity) {
        index->extent_capacity = index->extent_capacity * 2 + 64;
        index->extents =
            xreallocarray(index->extents, index->extent_capacity, sizeof(struct layer_extent));
    }
    index->extents[index->extent_count++] = (struct layer_extent){block, 1, slot};
}

void layer_index_release(struct layer_index *index)
{
    free(index->extents);
    *index = (struct layer_index){0};
}

bool layer_index_write(const struct layer_index *index, int fd, struct error *err)
{
    struct trailer trailer = {
        .disk_size = index->disk_size,
        .slot_count = index->slot_count,
        .extent_count = (uint32_t)index->extent_count,
        .version = LAYER_VERSION,
    };
    memcpy(trailer.magic, MAGIC, sizeof(MAGIC));
    trailer.checksum = checksum(trailer, index);

    uint64_t start = index->slot_count * DISK_BLOCK_SIZE;
    size_t size = index->extent_count * sizeof(struct layer_extent);
    /* A write that failed earlier may have left bytes beyond the end. */
    if (!file_write_at(fd, index->extents, size, start) ||
        !file_write_at(fd, &trailer, sizeof(trailer), start + size) ||
        ftruncate(fd, (off_t)(start + size + sizeof(trailer))) < 0)
        return error_from_errno(err, "write the index of a disk layer");
    return true;
}

static bool read_trailer(struct trailer *trailer, int fd, struct error *err)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_from_errno(err, "examine the file");
    uint64_t size = (uint64_t)status.st_size;
    if (size < sizeof(*trailer))
        return error_set(err, ERROR_CORRUPT, "it is cut short");
    if (!file_read_at(fd, trailer, sizeof(*trailer), size - sizeof(*trailer)))
        return error_from_errno(err, "read the trailer");
    if (memcmp(trailer->magic, MAGIC, sizeof(MAGIC)) != 0)
        return error_set(err, ERROR_CORRUPT, "it is cut short, or was never sealed");
    if (trailer->version != LAYER_VERSION)
        return error_set(err, ERROR_CORRUPT, "it has format version %u, and this program reads %d",
                         trailer->version, LAYER_VERSION);
    uint64_t expected = trailer->slot_count * DISK_BLOCK_SIZE +
                        trailer->extent_count * sizeof(struct layer_extent) + sizeof(*trailer);
    if (size != expected || !layer_size_valid(trailer->disk_size) ||
        trailer->extent_count > trailer->disk_size / DISK_BLOCK_SIZE)
        return error_set(err, ERROR_CORRUPT, "its trailer does not match the file");
    return true;
}

static bool extents_valid(const struct layer_index *index)
{
    uint64_t end = 0, data_blocks = 0;
    for (size_t i = 0; i < index->extent_count; i++) {
        const struct layer_extent *extent = &index->extents[i];
        if (extent->block < end || extent->count == 0)
            return false;
        if (extent->slot != LAYER_NO_SLOT &&
            (uint64_t)extent->slot + extent->count > index->slot_count)
            return false;
        end = (uint64_t)extent->block + extent->count;
        data_blocks += extent->slot != LAYER_NO_SLOT ? extent->count : 0;
    }
    /* With slots used many times over, a small file would merge into a huge one. */
    return end <= index->disk_size / DISK_BLOCK_SIZE && data_blocks <= index->slot_count;
}

bool layer_index_read(struct layer_index *index, int fd, struct error *err)
{
    struct trailer trailer;
    if (!read_trailer(&trailer, fd, err))
        return false;
    *index = (struct layer_index){
        .disk_size = trailer.disk_size,
        .slot_count = trailer.slot_count,
        .extents = xcalloc((size_t)trailer.extent_count + 1, sizeof(struct layer_extent)),
        .extent_count = trailer.extent_count,
        .extent_capacity = trailer.extent_count,
    };
    if (!file_read_at(fd, index->extents, index->extent_count * sizeof(struct layer_extent),
                      index->slot_count * DISK_BLOCK_SIZE))
        return error_from_errno(err, "read the index");
    if (checksum(trailer, index) != trailer.checksum)
        return error_set(err, ERROR_CORRUPT, "its index has the wrong checksum");
    if (!extents_valid(index))
        return error_set(err, ERROR_CORRUPT, "its index is out of order or out of range");
    return true;
}
