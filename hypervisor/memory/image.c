#include "hypervisor/memory/image.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "hypervisor/memory/scatter.h"

enum {
    /* Copying this many clean pages between two dirty ones costs less than two more mappings. */
    GAP_PAGES = 4,
    /* Shorter runs of zero pages are saved like any other. */
    ZERO_RUN_PAGES = 16,
    /* A layer is abandoned once no more than this fraction of it is in use. That bounds the dead
     * space, and the copying by a fraction of what was written. */
    LIVE_FRACTION = 4,
    WRITE_BATCH = 256,
    /* While a plan is made: the layer that is being written. */
    LAYER_NEW = IMAGE_LAYERS_MAX,
};

/* The extents of the next image, in the making. */
struct plan {
    const struct memory_image *old;
    size_t next_old;
    struct image_extent *extents;
    size_t count; /* may pass IMAGE_EXTENTS_MAX, beyond which they are only counted */
    uint32_t new_pages;
};

static uint8_t *page_at(const struct guest_memory *memory, uint64_t page)
{
    return memory->host + page * GUEST_PAGE_SIZE;
}

static bool check(const struct memory_image *image, const int *fds, uint64_t pages,
                  struct error *err)
{
    for (size_t i = 0; i < image->layer_count; i++) {
        struct stat status;
        if (fstat(fds[i], &status) < 0)
            return error_from_errno(err, "read a layer of memory");
        if ((uint64_t)status.st_size / GUEST_PAGE_SIZE != image->layers[i].pages)
            return error_set(err, ERROR_CORRUPT, "memory layer %016lx has the wrong size",
                             image->layers[i].id);
    }
    uint64_t end = 0;
    for (size_t i = 0; i < image->extent_count; i++) {
        const struct image_extent *extent = &image->extents[i];
        if (extent->page < end || extent->count == 0 ||
            (uint64_t)extent->page + extent->count > pages || extent->layer >= image->layer_count ||
            (uint64_t)extent->layer_page + extent->count > image->layers[extent->layer].pages)
            return error_set(err, ERROR_CORRUPT, "extent %zu of the saved memory is malformed", i);
        end = (uint64_t)extent->page + extent->count;
    }
    return true;
}

bool memory_image_map(const struct memory_image *image, const int *fds, struct guest_memory *memory,
                      struct error *err)
{
    if (!check(image, fds, memory->size / GUEST_PAGE_SIZE, err))
        return false;
    for (size_t i = 0; i < image->extent_count; i++) {
        const struct image_extent *extent = &image->extents[i];
        if (mmap(page_at(memory, extent->page), extent->count * GUEST_PAGE_SIZE,
                 PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
                 fds[extent->layer], (off_t)(extent->layer_page * GUEST_PAGE_SIZE)) == MAP_FAILED)
            return error_from_errno(err, "map the saved memory");
        guest_memory_layered(memory, extent->page, extent->count);
    }
    return true;
}

void memory_image_abandon(const struct memory_image *image, size_t layer,
                          struct guest_memory *memory)
{
    for (size_t i = 0; i < image->extent_count; i++) {
        const struct image_extent *extent = &image->extents[i];
        if (extent->layer == layer)
            guest_memory_written(memory, page_at(memory, extent->page),
                                 extent->count * GUEST_PAGE_SIZE);
    }
}

/* The first page from `page` on whose mark is `dirty`, or `end`. */
static uint32_t find_mark(const struct guest_memory *memory, uint32_t page, uint32_t end,
                          bool dirty)
{
    while (page < end) {
        uint64_t word = memory->dirty[page / 64];
        word = (dirty ? word : ~word) >> (page % 64);
        if (word)
            return MIN(end, page + (uint32_t)__builtin_ctzll(word));
        page = (page / 64 + 1) * 64;
    }
    return end;
}

static uint32_t count_clean(const struct guest_memory *memory, uint32_t page, uint32_t end)
{
    uint32_t clean = 0;
    while ((page = find_mark(memory, page, end, false)) < end) {
        uint32_t next = find_mark(memory, page, end, true);
        clean += next - page;
        page = next;
    }
    return clean;
}

/* Marks the layers that are not worth keeping, and makes room for one more. */
static void thin_chain(const struct memory_image *image, struct guest_memory *memory)
{
    uint64_t live[IMAGE_LAYERS_MAX] = {0};
    for (size_t i = 0; i < image->extent_count; i++) {
        const struct image_extent *extent = &image->extents[i];
        live[extent->layer] += count_clean(memory, extent->page, extent->page + extent->count);
    }
    size_t kept = 0, smallest = 0;
    for (size_t i = 0; i < image->layer_count; i++) {
        if (live[i] * LIVE_FRACTION <= image->layers[i].pages)
            memory_image_abandon(image, i, memory);
        else
            kept++;
        if (live[i] < live[smallest])
            smallest = i;
    }
    if (kept == IMAGE_LAYERS_MAX)
        memory_image_abandon(image, smallest, memory);
}

static void plan_add(struct plan *plan, struct image_extent extent)
{
    if (plan->count < IMAGE_EXTENTS_MAX)
        plan->extents[plan->count] = extent;
    plan->count++;
}

/* The pages from `start` to `end` stay where the old image has them. */
static void plan_keep(struct plan *plan, uint32_t start, uint32_t end)
{
    for (; plan->next_old < plan->old->extent_count; plan->next_old++) {
        struct image_extent old = plan->old->extents[plan->next_old];
        uint32_t first = MAX(start, old.page), last = MIN(end, old.page + old.count);
        if (first < last)
            plan_add(plan, (struct image_extent){first, last - first, old.layer,
                                                 old.layer_page + (first - old.page)});
        if (old.page + old.count > end)
            break;
    }
}

static void plan_write(struct plan *plan, uint32_t start, uint32_t end)
{
    if (start == end)
        return;
    plan_add(plan, (struct image_extent){start, end - start, LAYER_NEW, plan->new_pages});
    plan->new_pages += end - start;
}

static bool is_zero(const struct guest_memory *memory, uint32_t page)
{
    const uint8_t *bytes = page_at(memory, page);
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, GUEST_PAGE_SIZE - 1) == 0;
}

/* The pages from `start` to `end` go to the new layer, except for long runs of zeros. */
static void plan_replace(struct plan *plan, const struct guest_memory *memory, uint32_t start,
                         uint32_t end, uint32_t zero_run)
{
    /* Any such run holds a page that is a multiple of its length from the last one looked at. */
    for (uint64_t probe = (uint64_t)start + zero_run - 1; probe < end; probe += zero_run) {
        uint32_t first = (uint32_t)probe, last = first;
        while (last < end && is_zero(memory, last))
            last++;
        while (last > first && first > start && is_zero(memory, first - 1))
            first--;
        if (last - first >= zero_run) {
            plan_write(plan, start, first);
            start = last;
        }
        probe = last;
    }
    plan_write(plan, start, end);
}

static void plan_make(struct plan *plan, const struct guest_memory *memory, uint32_t gap)
{
    uint32_t pages = (uint32_t)(memory->size / GUEST_PAGE_SIZE), done = 0;
    uint32_t start = find_mark(memory, 0, pages, true);
    plan->count = plan->next_old = plan->new_pages = 0;
    while (start < pages) {
        uint32_t end, next = start;
        do {
            end = find_mark(memory, next, pages, false);
            next = find_mark(memory, end, pages, true);
        } while (next < pages && next - end <= gap);
        plan_keep(plan, done, start);
        plan_replace(plan, memory, start, end, MAX(gap, ZERO_RUN_PAGES));
        done = end;
        start = next;
    }
    plan_keep(plan, done, pages);
}

/* The new extents lie one after another in the file, so one call writes many. */
static bool plan_carry_out(const struct plan *plan, const struct guest_memory *memory, int fd)
{
    struct iovec parts[WRITE_BATCH];
    uint64_t offset = 0;
    for (size_t next = 0; next < plan->count;) {
        struct scatter batch = {.parts = parts};
        for (; next < plan->count && batch.count < WRITE_BATCH; next++) {
            const struct image_extent *extent = &plan->extents[next];
            if (extent->layer != LAYER_NEW)
                continue;
            size_t size = extent->count * GUEST_PAGE_SIZE;
            parts[batch.count++] = (struct iovec){page_at(memory, extent->page), size};
            batch.size += size;
        }
        size_t size = batch.size;
        if (!scatter_write_at(&batch, fd, size, offset))
            return false;
        offset += size;
    }
    return true;
}

/* Makes the plan the image, leaving out the layers that it no longer uses. */
static void adopt_plan(struct memory_image *image, struct plan *plan, uint64_t id)
{
    struct memory_image next = {.extents = plan->extents, .extent_count = plan->count};
    bool used[LAYER_NEW + 1] = {0};
    uint32_t renumbered[LAYER_NEW + 1] = {0};
    for (size_t i = 0; i < next.extent_count; i++)
        used[next.extents[i].layer] = true;
    for (size_t i = 0; i <= LAYER_NEW; i++) {
        if (!used[i])
            continue;
        renumbered[i] = (uint32_t)next.layer_count;
        next.layers[next.layer_count++] =
            i == LAYER_NEW ? (struct image_layer){id, plan->new_pages} : image->layers[i];
    }
    for (size_t i = 0; i < next.extent_count; i++)
        next.extents[i].layer = renumbered[next.extents[i].layer];
    free(image->extents);
    *image = next;
}

bool memory_image_save(struct memory_image *image, struct guest_memory *memory, uint64_t id, int fd,
                       struct error *err)
{
    auto_free struct image_extent *extents =
        xreallocarray(NULL, IMAGE_EXTENTS_MAX, sizeof(*extents));
    struct plan plan = {.old = image, .extents = extents};
    thin_chain(image, memory);
    plan_make(&plan, memory, GAP_PAGES);
    /* Too scattered: write all that is in use afresh, closing ever wider gaps. */
    for (uint32_t gap = GAP_PAGES * 4; plan.count > IMAGE_EXTENTS_MAX; gap *= 2) {
        for (size_t i = 0; i < image->layer_count; i++)
            memory_image_abandon(image, i, memory);
        plan_make(&plan, memory, gap);
    }
    if (!plan_carry_out(&plan, memory, fd))
        return error_from_errno(err, "write the guest's memory");
    plan.extents = xreallocarray(take_pointer(&extents), plan.count + 1, sizeof(*extents));
    adopt_plan(image, &plan, id);
    for (size_t i = 0; i < image->extent_count; i++)
        guest_memory_layered(memory, image->extents[i].page, image->extents[i].count);
    memset(memory->dirty, 0, memory->size / GUEST_PAGE_SIZE / 8);
    return true;
}
