#include <criterion/criterion.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "nodelet/microvm/chain.h"
#include "nodelet/microvm/hold.h"

static char folder[] = "/tmp/cube-record-XXXXXX";
static Cube__MicrovmRecord *record;
static struct error err;

static void add_layer(uint64_t id)
{
    auto_close int fd = record_create(folder, FILE_DISK, id, &err);
    cr_assert(file_write_at(fd, "the end", 7, 300 * KIB));
    array_append(record->disk, record->n_disk, record_file_new(id));
}

static void make_checkpoint(void)
{
    uint64_t added = 0;
    cr_assert(mkdtemp(folder));
    record = record_new();
    add_layer(1);
    add_layer(2);
    cr_assert(record_store(record, folder, &added, &err) && record_save(record, folder, true, &err),
              "%s", err.message);
    cr_assert_eq(added, 2 * (300 * KIB + 7));
    cr_assert(record_verify(record, folder, &err), "%s", err.message);
}

static void remove_checkpoint(void)
{
    message_free(record);
    tree_remove(folder, NULL);
}

TestSuite(microvm, .init = make_checkpoint, .fini = remove_checkpoint);

static void expect_damage(const char *cause)
{
    cr_assert_not(record_verify(record, folder, &err));
    cr_assert_eq(err.code, ERROR_CORRUPT);
    cr_assert(strstr(err.message, cause), "%s", err.message);
}

Test(microvm, a_checkpoint_holds_its_earlier_layers_too)
{
    uint64_t added = 0, held;
    add_layer(3);
    cr_assert(record_store(record, folder, &added, &err) &&
              record_save(record, folder, true, &err));
    cr_assert(record_measure(folder, &held, &err), "%s", err.message);
    cr_assert_eq(held, 3 * added);
}

Test(microvm, a_layer_that_is_damaged_after_a_check_is_refused_with_the_cause)
{
    char path[PATH_MAX];
    auto_close int fd = open(record_path(path, folder, FILE_DISK, 2), O_WRONLY);
    cr_assert(file_write_at(fd, "x", 1, 1000));
    /* File times move in ticks, and this test may take less than one. */
    cr_assert_eq(futimens(fd, (struct timespec[2]){{.tv_sec = 1}, {.tv_sec = 1}}), 0);
    expect_damage("disk-0000000000000002 is damaged: wrong checksum");
    cr_assert_eq(ftruncate(fd, 4096), 0);
    expect_damage("wrong size");
    cr_assert_eq(unlink(path), 0);
    expect_damage("is missing");
}

Test(microvm, a_record_with_any_byte_changed_or_cut_off_is_refused)
{
    auto_free char *path = xasprintf("%s/microvm", folder);
    size_t size;
    auto_free char *bytes = file_read(path, MIB, &size, &err);
    for (size_t i = 0; i < 2 * size; i++) {
        bytes[i % size] ^= 1;
        cr_assert(file_replace_volatile(path, bytes, i < size ? size : i - size, 0600, &err));
        bytes[i % size] ^= 1;
        cr_assert_null(record_load(folder, &err), "case %zu", i);
        cr_assert_eq(err.code, ERROR_CORRUPT);
        cr_assert(i != 8 || strstr(err.message, "has version 0"), "%s", err.message);
    }
}

Test(microvm, a_sweep_keeps_what_is_listed_and_the_top_layer)
{
    char path[PATH_MAX];
    close(record_create(folder, FILE_DISK, 3, &err));
    close(record_create(folder, FILE_DISK, 4, &err));
    close(record_create(folder, FILE_MEMORY, 1, &err));
    record_sweep(record, folder, 3);
    cr_assert(record_verify(record, folder, &err), "%s", err.message);
    cr_assert(file_exists(record_path(path, folder, FILE_DISK, 3)));
    cr_assert_not(file_exists(record_path(path, folder, FILE_DISK, 4)));
    cr_assert_not(file_exists(record_path(path, folder, FILE_MEMORY, 1)));
}

Test(microvm, a_layer_that_was_lent_is_counted_until_even_its_mapping_has_gone)
{
    add_layer(3);
    int lent = record_lend(folder, 3, &err);
    void *mapped = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, lent, 0);
    close(lent);
    auto_close int by_another_machine = record_open(folder, FILE_DISK, 3, &err);
    cr_assert(hold_mark_lent(by_another_machine, "/another", &err));
    message_free(record->disk[--record->n_disk]);
    for (int sweeps = 0; sweeps < 2; sweeps++) {
        record_sweep(record, folder, 0);
        struct record_strays strays = record_count_strays(record, folder);
        cr_assert(strays.lent == 1 && strays.unlisted == 0);
    }
    munmap(mapped, 4096);
    record_sweep(record, folder, 0);
    cr_assert_eq(record_count_strays(record, folder).lent, 0);
}

Test(microvm, merging_keeps_a_chain_short_and_copies_each_byte_a_few_times)
{
    Cube__MicrovmFile layers[CHAIN_MERGE_DEPTH] = {{.size = 100000}}, *list[CHAIN_MERGE_DEPTH];
    for (size_t i = 0; i < CHAIN_MERGE_DEPTH; i++)
        list[i] = &layers[i];
    size_t depth = 1, copied = 0, checkpoints = 2000;
    for (size_t i = 0; i < checkpoints; i++) {
        layers[depth++].size = 1;
        if (depth < CHAIN_MERGE_DEPTH)
            continue;
        size_t start = chain_merge_start((struct file_list){list, depth});
        cr_assert(start > 0 && start <= CHAIN_MERGE_DEPTH / 2);
        while (depth > start + 1)
            layers[start].size += layers[--depth].size;
        copied += layers[start].size;
    }
    cr_assert_lt(copied, 11 * checkpoints);
}
