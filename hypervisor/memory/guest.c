#include "hypervisor/memory/guest.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "common/base/alloc.h"

struct guest_memory *guest_memory_new(uint64_t size, struct error *err)
{
    if (size == 0 || size % MIB != 0) {
        error_format(err, ERROR_INVALID, "guest memory must be a whole number of MiB");
        return NULL;
    }
    void *host = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (host == MAP_FAILED) {
        error_format_errno(err, "map %lu MiB of guest memory", size / MIB);
        return NULL;
    }
    /* Dirty logging splits huge pages anyway, and each would cost 2 MiB for one touched byte. A
     * kernel without them refuses the advice, which is as good. */
    (void)madvise(host, size, MADV_NOHUGEPAGE);

    struct guest_memory *memory = xnew(struct guest_memory);
    memory->host = host;
    memory->size = size;
    memory->dirty = xcalloc(size / GUEST_PAGE_SIZE / 64, sizeof(uint64_t));
    return memory;
}

void guest_memory_free(struct guest_memory *memory)
{
    if (!memory)
        return;
    munmap(memory->host, memory->size);
    free(memory->dirty);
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

void guest_memory_written(struct guest_memory *memory, const void *pointer, uint64_t length)
{
    uint64_t offset = (uintptr_t)pointer - (uintptr_t)memory->host;
    if (length == 0 || offset >= memory->size)
        return;
    uint64_t last = (offset + MIN(length, memory->size - offset) - 1) / GUEST_PAGE_SIZE;
    for (uint64_t page = offset / GUEST_PAGE_SIZE; page <= last; page++)
        __atomic_fetch_or(&memory->dirty[page / 64], (uint64_t)1 << (page % 64), __ATOMIC_RELAXED);
}

void guest_memory_discard(struct guest_memory *memory, void *pointer, uint64_t length)
{
    uint64_t offset = (uintptr_t)pointer - (uintptr_t)memory->host;
    uint64_t first = (offset + GUEST_PAGE_SIZE - 1) / GUEST_PAGE_SIZE;
    uint64_t end = (offset + length) / GUEST_PAGE_SIZE;
    if (first >= end)
        return;
    (void)madvise(memory->host + first * GUEST_PAGE_SIZE, (end - first) * GUEST_PAGE_SIZE,
                  MADV_DONTNEED);
    for (uint64_t page = first; page < end; page++)
        __atomic_fetch_and(&memory->dirty[page / 64], ~((uint64_t)1 << (page % 64)),
                           __ATOMIC_RELAXED);
}

uint64_t guest_memory_end(const struct guest_memory *memory)
{
    return GUEST_HOLE_END + (memory->size - MIN(memory->size, GUEST_HOLE_START));
}
