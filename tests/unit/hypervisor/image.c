#include <criterion/criterion.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "hypervisor/memory/image.h"

enum {
    SAVES_MAX = 128
};

/* RAM, with the file of each save by its id. */
struct guest {
    struct guest_memory *memory;
    struct memory_image image;
    int files[SAVES_MAX];
    uint64_t saves;
};

static struct error err;

static void guest_free(struct guest *guest)
{
    guest_memory_free(guest->memory);
    free(guest->image.extents);
    for (uint64_t i = 0; i < guest->saves; i++)
        close(guest->files[i]);
}

#define GUEST(name, size)                                                                          \
    auto_cleanup(guest_free) struct guest name = {.memory = guest_memory_new(size, &err)}

static void fill(struct guest *guest, uint64_t page, uint64_t count, int byte)
{
    uint64_t size = count * GUEST_PAGE_SIZE;
    memset(guest_memory_at(guest->memory, page * GUEST_PAGE_SIZE, size, GUEST_WRITE), byte, size);
}

/* Returns the pages written. */
static uint64_t save(struct guest *guest)
{
    uint64_t id = guest->saves++;
    guest->files[id] = memfd_create("layer", 0);
    cr_assert(memory_image_save(&guest->image, guest->memory, id, guest->files[id], &err), "%s",
              err.message);
    return (uint64_t)lseek(guest->files[id], 0, SEEK_END) / GUEST_PAGE_SIZE;
}

static struct guest_memory *restore(const struct guest *guest)
{
    int fds[IMAGE_LAYERS_MAX];
    for (size_t i = 0; i < guest->image.layer_count; i++)
        fds[i] = guest->files[guest->image.layers[i].id];
    struct guest_memory *copy = guest_memory_new(guest->memory->size, &err);
    if (!memory_image_map(&guest->image, fds, copy, &err))
        guest_memory_free(take_pointer(&copy));
    return copy;
}

static bool restores_whole(const struct guest *guest)
{
    struct guest_memory *copy = restore(guest);
    bool same = copy && memcmp(copy->host, guest->memory->host, copy->size) == 0;
    guest_memory_free(copy);
    return same;
}

static void go_on_restored(struct guest *guest)
{
    struct guest_memory *copy = restore(guest);
    guest_memory_free(guest->memory);
    guest->memory = copy;
}

static void discard(struct guest *guest, uint64_t page, uint64_t count)
{
    guest_memory_discard(guest->memory, guest->memory->host + page * GUEST_PAGE_SIZE,
                         count * GUEST_PAGE_SIZE);
}

Test(image, any_history_of_writes_discards_saves_and_restores_keeps_every_byte)
{
    for (unsigned seed = 1; seed <= 4; seed++) {
        GUEST(guest, 4 * MIB);
        unsigned state = seed;
        for (int round = 0; round < 60; round++) {
            for (int writes = rand_r(&state) % 6; writes > 0; writes--) {
                uint64_t page = rand_r(&state) % 1024;
                uint64_t count = 1 + rand_r(&state) % (rand_r(&state) % 4 ? 4 : 100);
                fill(&guest, page, MIN(count, 1024 - page), rand_r(&state) % 3 ? round + 1 : 0);
                if (rand_r(&state) % 4 == 0)
                    discard(&guest, rand_r(&state) % 900, rand_r(&state) % 124);
            }
            save(&guest);
            cr_assert(restores_whole(&guest), "seed %u, round %d", seed, round);
            if (rand_r(&state) % 4 == 0)
                go_on_restored(&guest);
            if (rand_r(&state) % 16 == 0)
                guest.memory->remaps = GUEST_REMAPS_MAX;
        }
    }
}

Test(image, a_save_writes_the_change_and_no_zeros)
{
    GUEST(guest, 16 * MIB);
    fill(&guest, 0, 4096, 0);
    fill(&guest, 1000, 1000, 1);
    cr_assert_eq(save(&guest), 1000);
    fill(&guest, 1500, 3, 2);
    cr_assert_eq(save(&guest), 3);
    cr_assert_eq(save(&guest), 0);
    cr_assert_eq(guest.image.layer_count, 2);
    cr_assert(restores_whole(&guest));
}

Test(image, discarded_pages_leave_the_next_snapshot_and_stay_in_the_last)
{
    for (int restored = 0; restored <= 1; restored++) {
        GUEST(guest, 4 * MIB);
        fill(&guest, 0, 1000, 1);
        save(&guest);
        struct guest_memory *sibling = restore(&guest);
        if (restored)
            go_on_restored(&guest);
        fill(&guest, 500, 100, 2);
        discard(&guest, 10, 1000);
        cr_assert_eq(save(&guest), 10);
        cr_assert_eq(guest.image.layer_count, 1);
        cr_assert(restores_whole(&guest));
        cr_assert_eq(sibling->host[550 * GUEST_PAGE_SIZE], 1);
        guest_memory_free(sibling);
    }
}

Test(image, discards_make_no_more_mappings_than_the_limit)
{
    GUEST(guest, MIB);
    fill(&guest, 0, 64, 1);
    save(&guest);
    go_on_restored(&guest);
    fill(&guest, 0, 64, 2);
    save(&guest);
    guest.memory->remaps = GUEST_REMAPS_MAX - 1;
    discard(&guest, 1, 1);
    discard(&guest, 3, 1);
    for (size_t page = 0; page < 5; page++)
        cr_assert_eq(guest.memory->host[page * GUEST_PAGE_SIZE], "\2\0\2\1\2"[page]);
    save(&guest);
    cr_assert(restores_whole(&guest));
}

Test(image, a_copy_that_writes_changes_no_other)
{
    GUEST(guest, MIB);
    fill(&guest, 0, 64, 1);
    save(&guest);
    struct guest_memory *copy = restore(&guest);
    memset(copy->host, 2, MIB);
    cr_assert(restores_whole(&guest));
    guest_memory_free(copy);
}

Test(image, a_long_chain_is_folded)
{
    GUEST(guest, 8 * MIB);
    for (uint64_t i = 0; i < 100; i++) {
        fill(&guest, i * 20, 2, 1);
        save(&guest);
        cr_assert_leq(guest.image.layer_count, IMAGE_LAYERS_MAX);
    }
    cr_assert(restores_whole(&guest));
}

Test(image, a_layer_that_is_mostly_overwritten_leaves_the_image)
{
    GUEST(guest, MIB);
    fill(&guest, 0, 100, 1);
    save(&guest);
    fill(&guest, 0, 90, 2);
    cr_assert_eq(save(&guest), 100);
    cr_assert_eq(guest.image.layer_count, 1);
    cr_assert(restores_whole(&guest));
}

Test(image, scattered_writes_stay_within_the_limit_on_mappings)
{
    GUEST(guest, 256 * MIB);
    for (uint64_t page = 0; page < 65536; page += 7)
        *(char *)guest_memory_at(guest.memory, page * GUEST_PAGE_SIZE, 1, GUEST_WRITE) = 1;
    save(&guest);
    cr_assert_leq(guest.image.extent_count, IMAGE_EXTENTS_MAX);
    cr_assert(restores_whole(&guest));
}

Test(image, a_save_that_fails_loses_nothing)
{
    GUEST(guest, MIB);
    fill(&guest, 0, 32, 1);
    save(&guest);
    fill(&guest, 30, 8, 2);
    auto_close int full = open("/dev/full", O_WRONLY);
    cr_assert_not(memory_image_save(&guest.image, guest.memory, 99, full, &err));
    cr_assert_eq(err.code, ERROR_NO_SPACE);
    save(&guest);
    cr_assert(restores_whole(&guest));
}

Test(image, an_abandoned_layer_is_not_needed_again)
{
    GUEST(guest, MIB);
    fill(&guest, 0, 32, 1);
    save(&guest);
    memory_image_abandon(&guest.image, 0, guest.memory);
    save(&guest);
    cr_assert_eq(ftruncate(guest.files[0], 0), 0);
    cr_assert(restores_whole(&guest));
}

Test(image, a_malformed_image_is_refused)
{
    GUEST(guest, MIB);
    fill(&guest, 8, 8, 1);
    fill(&guest, 100, 8, 1);
    save(&guest);
    const struct image_extent good = guest.image.extents[1];
    const struct image_extent bad[] = {
        {250, 8, 0, 8}, {UINT32_MAX, 8, 0, 8},   {12, 8, 0, 8},  {100, 8, 1, 8},
        {100, 8, 0, 9}, {100, 8, 0, UINT32_MAX}, {100, 0, 0, 8},
    };
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        guest.image.extents[1] = bad[i];
        cr_assert_null(restore(&guest), "case %zu", i);
        cr_assert_eq(err.code, ERROR_CORRUPT);
    }
    guest.image.extents[1] = good;
    cr_assert_eq(ftruncate(guest.files[0], 15 * GUEST_PAGE_SIZE), 0);
    cr_assert_null(restore(&guest));
    cr_assert(strstr(err.message, "wrong size"), "%s", err.message);
}

Test(guest_memory, only_ranges_within_one_run_of_ram_get_a_pointer)
{
    GUEST(guest, 5 * GIB);
    const struct {
        uint64_t address, length;
        int64_t offset;
    } cases[] = {
        {0, 3 * GIB, 0},      {3 * GIB - 1, 1, 3 * GIB - 1}, {3 * GIB - 1, 2, -1}, {3 * GIB, 1, -1},
        {4 * GIB - 1, 2, -1}, {4 * GIB, 2 * GIB, 3 * GIB},   {6 * GIB - 1, 2, -1}, {6 * GIB, 0, -1},
        {1, UINT64_MAX, -1},  {UINT64_MAX, 2, -1},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        uint8_t *at = guest_memory_at(guest.memory, cases[i].address, cases[i].length, GUEST_READ);
        cr_assert_eq(at ? at - guest.memory->host : -1, cases[i].offset, "case %zu", i);
    }
}
