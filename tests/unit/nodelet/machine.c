#include <criterion/criterion.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "nodelet/container/disk.h"
#include "nodelet/machine/files.h"
#include "nodelet/machine/hierarchy.h"
#include "nodelet/machine/launch.h"
#include "nodelet/machine/stored.h"

static char folder[] = "/tmp/cube-unit-XXXXXX";
static struct error err;

static void make_folder(void)
{
    cr_assert(mkdtemp(folder));
}

static void remove_folder(void)
{
    tree_remove(folder, NULL);
}

TestSuite(stored, .init = make_folder, .fini = remove_folder);
TestSuite(files, .init = make_folder, .fini = remove_folder);

static bool finds(char *found, const char *expected)
{
    auto_free char *owned = found;
    return owned && expected ? text_equal(owned, expected) : !owned && !expected;
}

Test(hierarchy, tells_controllers_with_like_names_apart)
{
    const char *mounts = "tmpfs /sys/fs/cgroup tmpfs rw,memory 0 0\n"
                         "cgroup /c/cpuset cgroup rw,cpuset 0 0\n"
                         "cgroup /c/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0\n"
                         "cut short\n"
                         "cgroup2 /c/unified cgroup2 rw,memory_recursiveprot 0 0\n";
    cr_assert(finds(hierarchy_find_mount(mounts, "cpu"), "/c/cpu,cpuacct"));
    cr_assert(finds(hierarchy_find_mount(mounts, "cpuacct"), "/c/cpu,cpuacct"));
    cr_assert(finds(hierarchy_find_mount(mounts, "memory"), NULL));
    cr_assert(finds(hierarchy_find_mount(mounts, NULL), "/c/unified"));

    const char *groups = "3:cpuset:/other\n2:cpu,cpuacct:/a:b\n0::/unified\n";
    cr_assert(finds(hierarchy_find_own_group(groups, "cpu"), "/a:b"));
    cr_assert(finds(hierarchy_find_own_group(groups, "pids"), NULL));
}

Test(hierarchy, reads_a_counter_by_its_whole_name)
{
    const char *text = "oom_kill_disable 1\nunder_oom 0\noom_kill 7\nMemTotal:     42 kB";
    cr_assert_eq(hierarchy_read_counter(text, "oom_kill"), 7);
    cr_assert_eq(hierarchy_read_counter(text, "MemTotal:"), 42);
    cr_assert_eq(hierarchy_read_counter(text, "oom"), 0);
}

static Cube__StoredMachine *load(void)
{
    return stored_load(folder, "record", &cube__stored_machine__descriptor, &err);
}

Test(stored, refuses_every_flipped_bit_and_every_cut)
{
    cr_assert(!load() && err.code == ERROR_NOT_FOUND);
    Cube__StoredMachine record = CUBE__STORED_MACHINE__INIT;
    record.boot_id = "boot";
    record.pid = 42;
    cr_assert(stored_save(folder, "record", &record, STORED_VOLATILE, &err));
    auto_message Cube__StoredMachine *back = load();
    cr_assert(back && back->pid == 42 && text_equal(back->boot_id, "boot"));

    auto_free char *path = xasprintf("%s/record", folder);
    size_t size;
    auto_free uint8_t *bytes = (uint8_t *)file_read(path, 4096, &size, &err);
    auto_close int fd = open(path, O_WRONLY);
    for (size_t bit = 0; bit < size * 8; bit++) {
        bytes[bit / 8] ^= 1 << bit % 8;
        cr_assert(file_write_at(fd, bytes, size, 0));
        cr_assert(!load() && err.code == ERROR_CORRUPT, "bit %zu", bit);
        cr_assert_eq(strstr(err.message, "version") != NULL, bit / 32 == 1, "bit %zu", bit);
        bytes[bit / 8] ^= 1 << bit % 8;
    }
    cr_assert(file_write_at(fd, bytes, size, 0));
    while (size-- > 0) {
        cr_assert_eq(ftruncate(fd, (off_t)size), 0);
        cr_assert(!load() && err.code == ERROR_CORRUPT, "size %zu", size);
    }
}

static uint64_t checksum_of(const char *path)
{
    uint64_t checksum = 0;
    cr_assert(disk_checksum(path, &checksum, &err), "%s", err.message);
    return checksum;
}

Test(files, a_copy_keeps_data_and_holes_and_the_checksum_sees_only_data)
{
    auto_free char *source = xasprintf("%s/source", folder);
    auto_free char *target = xasprintf("%s/target", folder);
    auto_close int fd = open(source, O_RDWR | O_CREAT, 0600);
    cr_assert_eq(ftruncate(fd, 4 * GIB), 0);
    unsigned seed = 5;
    uint64_t offsets[20];
    for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
        offsets[i] = (uint64_t)rand_r(&seed) * 2 % (4 * GIB - 8);
        cr_assert(file_write_at(fd, &offsets[i], 8, offsets[i]));
    }

    uint64_t size, value;
    struct stat status;
    cr_assert(files_copy(source, target, &size, &err), "%s", err.message);
    cr_assert(stat(target, &status) == 0 && (uint64_t)status.st_size == 4 * GIB);
    cr_assert(size < 64 * MIB && (uint64_t)status.st_blocks * 512 < 64 * MIB);
    auto_close int copy = open(target, O_RDWR);
    for (size_t i = 0; i < ARRAY_SIZE(offsets); i++)
        cr_assert(file_read_at(copy, &value, 8, offsets[i]) && value == offsets[i]);

    cr_assert(file_write_at(copy, "\0", 1, GIB));
    cr_assert_eq(checksum_of(source), checksum_of(target));
    cr_assert(file_write_at(copy, "x", 1, GIB));
    cr_assert_neq(checksum_of(source), checksum_of(target));
}

Test(launch, a_later_variable_takes_the_place_of_an_earlier_one)
{
    Cube__Pair pairs[3];
    Cube__Pair *list[3];
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        cube__pair__init(list[i] = &pairs[i]);
        pairs[i].key = i == 1 ? "KEPT" : "REPLACED";
        pairs[i].value = i == 2 ? "new" : "old";
    }
    Cube__StoredLaunch launch = CUBE__STORED_LAUNCH__INIT;
    launch.user = "user";
    launch.environment = list;
    launch.n_environment = 2;
    auto_message Cube__StoredLaunch *merged = launch_with_environment(&launch, list + 2, 1);
    cr_assert_eq(merged->n_environment, 2);
    cr_assert_str_eq(merged->environment[0]->key, "KEPT");
    cr_assert_str_eq(merged->environment[1]->value, "new");
    cr_assert_str_eq(merged->user, "user");
}
