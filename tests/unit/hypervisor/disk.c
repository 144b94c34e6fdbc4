#include "hypervisor/disk/disk.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "hypervisor/disk/layer.h"

enum {
    BLOCKS = 1100,
    RUN_MAX = 24,
    LAYERS_MAX = 400
};

#define SIZE (BLOCKS * DISK_BLOCK_SIZE)
#define WORDS (DISK_BLOCK_SIZE / sizeof(uint32_t))

/* A disk, its files, and the number that each block should be filled with. */
static struct disk *disk;
static int sealed[LAYERS_MAX], top;
static size_t depth;
static uint32_t model[BLOCKS];
static struct error err;

static int new_file(void)
{
    return memfd_create("layer", MFD_ALLOW_SEALING);
}

static struct disk *open_layers(uint64_t size, const int *layers, size_t count)
{
    int copies[LAYERS_MAX];
    for (size_t i = 0; i < count; i++)
        copies[i] = dup(layers[i]);
    close(top);
    top = new_file();
    return disk_open(size, copies, count, dup(top), &err);
}

static void reopen(void)
{
    disk_close(disk);
    disk = open_layers(0, sealed, depth);
    cr_assert(disk, "%s", err.message);
}

static void set_up(void)
{
    top = new_file();
    disk = open_layers(SIZE, NULL, 0);
}

static void tear_down(void)
{
    disk_close(disk);
}

TestSuite(disk, .init = set_up, .fini = tear_down);

static void seal(void)
{
    int next = new_file();
    cr_assert(disk_seal(disk, dup(next), &err), "%s", err.message);
    cr_assert(fcntl(top, F_ADD_SEALS, F_SEAL_WRITE) == 0 && !disk_changed(disk));
    sealed[depth++] = top;
    top = next;
}

static bool transfer(__typeof__(disk_read) *call, uint32_t *data, size_t block, size_t count)
{
    size_t size = count * DISK_BLOCK_SIZE, cut = (block * 977) % size;
    struct iovec parts[] = {{data, cut}, {(char *)data + cut, size - cut}};
    return call(disk, parts, 2, block * DISK_BLOCK_SIZE, &err);
}

static bool write_blocks(size_t block, size_t count)
{
    static uint32_t data[RUN_MAX * WORDS], last_value;
    for (size_t i = 0; i < count * WORDS; i++)
        data[i] = last_value + 1 + (uint32_t)(i / WORDS);
    if (!transfer(disk_write, data, block, count))
        return false;
    for (size_t i = 0; i < count; i++)
        model[block + i] = ++last_value;
    return true;
}

static void discard_blocks(size_t block, size_t count)
{
    cr_assert(disk_discard(disk, block * DISK_BLOCK_SIZE, count * DISK_BLOCK_SIZE, &err));
    memset(model + block, 0, count * sizeof(*model));
}

static void check_blocks(size_t block, size_t count)
{
    static uint32_t data[BLOCKS * WORDS];
    cr_assert(transfer(disk_read, data, block, count), "%s", err.message);
    size_t same = 0;
    while (same < count * WORDS && data[same] == model[block + same / WORDS])
        same++;
    cr_assert_eq(same, count * WORDS, "block %zu at depth %zu", block + same / WORDS, depth);
}

static void merge(size_t first, size_t count)
{
    int out = new_file();
    cr_assert_not(disk_merge(SIZE / 2, sealed + first, count, out, &err));
    cr_assert(disk_merge(SIZE, sealed + first, count, out, &err), "%s", err.message);
    for (size_t i = 0; i < count; i++)
        close(sealed[first + i]);
    sealed[first] = out;
    memmove(sealed + first + 1, sealed + first + count, (depth - first - count) * sizeof(int));
    depth -= count - 1;
}

static struct stat status_of(int fd)
{
    struct stat status;
    cr_assert(fstat(fd, &status) == 0);
    return status;
}

Test(disk, matches_a_model_through_writes_discards_seals_merges_and_reopening)
{
    unsigned seed = 1;
    for (int step = 0; step < 3000; step++) {
        size_t block = (size_t)rand_r(&seed) % BLOCKS;
        size_t count = 1 + (size_t)rand_r(&seed) % MIN(RUN_MAX, BLOCKS - block);
        int action = rand_r(&seed) % 100;
        if (action < 45) {
            cr_assert(write_blocks(block, count), "%s", err.message);
        } else if (action < 60) {
            discard_blocks(block, count);
        } else if (action < 94) {
            check_blocks(block, count);
        } else {
            seal();
        }
        if (action == 99) {
            size_t first = block % depth;
            merge(first, MIN(count, depth - first));
            reopen();
            check_blocks(0, BLOCKS);
        }
    }
}

Test(disk, a_layer_is_as_large_as_the_change)
{
    for (size_t block = 0; block < BLOCKS; block += 20)
        cr_assert(write_blocks(block, 20));
    seal();
    for (int i = 0; i < 10; i++) {
        cr_assert(write_blocks(1000, 2));
        discard_blocks(1000, 1);
    }
    seal();
    cr_assert_lt(status_of(sealed[1]).st_size, 2 * DISK_BLOCK_SIZE + 100);
}

Test(disk, discarding_gives_the_space_back)
{
    discard_blocks(0, BLOCKS);
    cr_assert_not(disk_changed(disk));
    cr_assert(write_blocks(3, RUN_MAX));
    cr_assert_gt(status_of(top).st_blocks, 0);
    discard_blocks(0, BLOCKS);
    cr_assert_eq(status_of(top).st_blocks, 0);
}

static size_t open_descriptors(void)
{
    auto_closedir DIR *folder = opendir("/proc/self/fd");
    size_t count = 0;
    while (folder && readdir(folder))
        count++;
    return count;
}

Test(disk, endless_sealing_holds_a_bounded_number_of_files)
{
    size_t before = open_descriptors();
    for (size_t block = 0; block < 2 * (size_t)DISK_OPEN_LAYERS_MAX; block++) {
        cr_assert(write_blocks(block, 1));
        seal();
    }
    cr_assert_eq(open_descriptors() - before - depth, DISK_OPEN_LAYERS_MAX);
    check_blocks(0, BLOCKS);
    reopen();
    check_blocks(0, BLOCKS);
}

Test(disk, a_file_that_cannot_grow_fails_the_write_and_the_seal_and_loses_nothing)
{
    cr_assert(write_blocks(5, 3));
    cr_assert(fcntl(top, F_ADD_SEALS, F_SEAL_GROW) == 0);
    cr_assert_not(write_blocks(50, 1));
    cr_assert_not(disk_seal(disk, new_file(), &err));
    cr_assert(disk_changed(disk) && write_blocks(6, 1));
    check_blocks(0, BLOCKS);
}

Test(disk, any_damage_to_an_index_is_refused)
{
    cr_assert(write_blocks(5, 2) && write_blocks(900, 1));
    seal();
    static uint8_t bytes[4 * DISK_BLOCK_SIZE];
    size_t size = (size_t)status_of(sealed[0]).st_size;
    cr_assert(file_read_at(sealed[0], bytes, size, 0));
    for (size_t at = 3 * DISK_BLOCK_SIZE; at < size; at++) {
        auto_close int flipped = new_file(), cut = new_file();
        bytes[at] ^= 0x10;
        cr_assert(file_write_all(flipped, bytes, size) && file_write_all(cut, bytes, at));
        bytes[at] ^= 0x10;
        cr_assert(!open_layers(0, &flipped, 1) && err.code == ERROR_CORRUPT, "byte %zu", at);
        if (at == size - 12)
            cr_assert(strstr(err.message, "format version 17"), "%s", err.message);
        cr_assert(!open_layers(0, &cut, 1) && err.code == ERROR_CORRUPT, "length %zu", at);
    }
    cr_assert(!open_layers(2 * SIZE, sealed, 1) && strstr(err.message, "belongs to a disk of"));
}

Test(disk, an_index_that_points_outside_the_disk_or_the_file_is_refused)
{
    struct layer_extent cases[][2] = {
        {{0, 1, 0}, {BLOCKS, 1, 0}}, {{0, 1, 0}, {UINT32_MAX, 2, LAYER_NO_SLOT}},
        {{0, 1, 0}, {1, 1, 2}},      {{0, 2, 0}, {2, 1, 0}},
        {{1, 1, 0}, {1, 1, 0}},      {{0, 1, 0}, {1, 0, 0}},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        auto_close int fd = new_file();
        cr_assert(layer_index_write(&(struct layer_index){SIZE, 2, cases[i], 2, 2}, fd, &err));
        cr_assert(!open_layers(0, &fd, 1) && strstr(err.message, "out of range"), "case %zu", i);
    }
}

Test(disk, an_imported_image_keeps_only_its_data)
{
    static uint32_t data[2 * WORDS];
    for (size_t i = 0; i < WORDS; i++)
        data[WORDS + i] = model[BLOCKS - 1] = model[8] = 77;
    auto_close int raw = new_file();
    cr_assert(file_write_at(raw, data, sizeof(data), 7 * DISK_BLOCK_SIZE));
    cr_assert(file_write_at(raw, data, sizeof(data), SIZE - sizeof(data)));
    sealed[depth++] = new_file();
    cr_assert(disk_import(raw, sealed[0], &err), "%s", err.message);
    cr_assert_lt(status_of(sealed[0]).st_size, 3 * DISK_BLOCK_SIZE);
    reopen();
    cr_assert_eq(disk_size(disk), SIZE);
    check_blocks(0, BLOCKS);
}
