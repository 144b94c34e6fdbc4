#include "hypervisor/memory/guest.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "common/base/alloc.h"
#include "common/base/log.h"

/* In place of what is at `at`, unless that is NULL. NULL on failure. */
static void *map_zeros(void *at, uint64_t size)
{
    void *host = mmap(at, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
    if (host == MAP_FAILED)
        return NULL;
    /* Dirty logging splits huge pages anyway, and each would cost 2 MiB for one touched byte. A
     * kernel without them refuses the advice, which is as good. */
    (void)madvise(host, size, MADV_NOHUGEPAGE);
    return host;
}

struct guest_memory *guest_memory_new(uint64_t size, struct error *err)
{
    if (size == 0 || size % MIB != 0) {
        error_format(err, ERROR_INVALID, "guest memory must be a whole number of MiB");
        return NULL;
    }
    void *host = map_zeros(NULL, size);
    if (!host) {
        error_format_errno(err, "map %lu MiB of guest memory", size / MIB);
        return NULL;
    }
    struct guest_memory *memory = xnew(struct guest_memory);
    memory->host = host;
    memory->size = size;
    memory->dirty = xcalloc(size / GUEST_PAGE_SIZE / 64, sizeof(uint64_t));
    memory->layered = xcalloc(size / GUEST_PAGE_SIZE / 64, sizeof(uint64_t));
    return memory;
}

void guest_memory_free(struct guest_memory *memory)
{
    if (!memory)
        return;
    munmap(memory->host, memory->size);
    free(memory->dirty);
    free(memory->layered);
    free(memory);
}

void *guest_memory_at(struct guest_memory *memory, uint64_t address, uint64_t length,
                      enum guest_access access)
{
    uint64_t offset = address;
    uint64_t limit = MIN(memory->size, GUEST_HOLE_START);
    if (address >= GUEST_HOLE_END) {
        offset = address - (GUEST_HOLE_END - GUEST_HOLE_START);
        limit = memory->size;
    }
    if (offset >= limit || length > limit - offset)
        return NULL;
    if (access == GUEST_WRITE)
        guest_memory_written(memory, memory->host + offset, length);
    return memory->host + offset;
}

static uint64_t offset_of(const struct guest_memory *memory, const void *pointer)
{
    return (uint64_t)((const uint8_t *)pointer - memory->host);
}

/* The bits of a bitmap's word that stand for pages below `page`. */
static uint64_t bits_below(uint64_t word, uint64_t page)
{
    return page > word * 64 ? UINT64_MAX >> (64 - MIN(page - word * 64, 64)) : 0;
}

static uint64_t bits_within(uint64_t word, uint64_t first, uint64_t end)
{
    return bits_below(word, end) ^ bits_below(word, first);
}

void guest_memory_written(struct guest_memory *memory, const void *pointer, uint64_t length)
{
    uint64_t offset = offset_of(memory, pointer);
    if (length == 0 || offset >= memory->size)
        return;
    uint64_t first = offset / GUEST_PAGE_SIZE;
    uint64_t end = howmany(offset + MIN(length, memory->size - offset), GUEST_PAGE_SIZE);
    /*@ loop invariant word <= end / 64 + 1;
        loop assigns word, BITMAP(memory, dirty); */
    for (uint64_t word = first / 64; word * 64 < end; word++)
        __atomic_fetch_or(&memory->dirty[word], bits_within(word, first, end), __ATOMIC_RELAXED);
}

void guest_memory_layered(struct guest_memory *memory, uint64_t page, uint64_t count)
{
    /*@ loop invariant word <= (page + count) / 64 + 1;
        loop assigns word, BITMAP(memory, layered); */
    for (uint64_t word = page / 64; count > 0 && word * 64 < page + count; word++)
        memory->layered[word] |= bits_within(word, page, page + count);
}

void guest_memory_discard(struct guest_memory *memory, const void *pointer, uint64_t length)
{
    uint64_t offset = offset_of(memory, pointer);
    uint64_t first = howmany(offset, GUEST_PAGE_SIZE), end = (offset + length) / GUEST_PAGE_SIZE;
    if (first >= end)
        return;
    /* Any other page is zero in the last snapshot, and a save need not look at it for this. */
    bool may_remap = memory->remaps < GUEST_REMAPS_MAX, layered = false;
    /*@ loop invariant word <= end / 64 + 1;
        loop assigns word, layered, BITMAP(memory, dirty), BITMAP(memory, layered); */
    for (uint64_t word = first / 64; word * 64 < end; word++) {
        uint64_t bits = memory->layered[word] & bits_within(word, first, end);
        if (!bits)
            continue;
        layered = true;
        __atomic_fetch_or(&memory->dirty[word], bits, __ATOMIC_RELAXED);
        if (may_remap)
            memory->layered[word] &= ~bits;
    }
    uint8_t *start = memory->host + first * GUEST_PAGE_SIZE;
    uint64_t size = (end - first) * GUEST_PAGE_SIZE;
    if (!layered || !may_remap) {
        (void)madvise(start, size, MADV_DONTNEED);
        return;
    }
    /* Advice would bring back the layer's bytes, and later snapshots would have to keep them. */
    memory->remaps++;
    if (!map_zeros(start, size)) {
        /* That may have left a hole, and the guest would see whatever was mapped there next. */
        log_error("replace memory that the guest has freed: %m");
        abort();
    }
}

uint64_t guest_memory_end(const struct guest_memory *memory)
{
    return GUEST_HOLE_END + (memory->size - MIN(memory->size, GUEST_HOLE_START));
}
