#include "cubectl/remote/extract.h"

#include <archive.h>
#include <archive_entry.h>
#include <criterion/criterion.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"

/* 'f'ile, 'd'irectory, 'l'ink, 'h'ard link or 'c'haracter device. */
struct member {
    char kind;
    const char *path, *target;
};

struct bytes {
    char data[64 << 10];
    size_t size, at;
};

static char top[] = "/tmp/cubicle-extract-XXXXXX";
static char target[64], outside[64], victim[64];

static void set_up(void)
{
    cr_assert(mkdtemp(top));
    text_format(target, sizeof(target), "%s/target", top);
    text_format(outside, sizeof(outside), "%s/outside", top);
    text_format(victim, sizeof(victim), "%s/outside/victim", top);
    cr_assert(folder_make(outside, 0700, NULL) &&
              file_replace_volatile(victim, "safe", 4, 0600, NULL));
}

static void tear_down(void)
{
    tree_remove(top, NULL);
}

TestSuite(extract, .init = set_up, .fini = tear_down);

static ssize_t read_bytes(void *context, void *data, size_t size, struct error *err)
{
    (void)err;
    struct bytes *bytes = context;
    size = MIN(size, bytes->size - bytes->at);
    memcpy(data, bytes->data + bytes->at, size);
    bytes->at += size;
    return (ssize_t)size;
}

static bool extract(const struct member *members, size_t count, struct error *err)
{
    auto_free struct bytes *bytes = xnew(struct bytes);
    struct archive *writer = archive_write_new();
    archive_write_set_format_pax_restricted(writer);
    archive_write_open_memory(writer, bytes->data, sizeof(bytes->data), &bytes->size);
    for (const struct member *member = members; member < members + count; member++) {
        static const mode_t types[] = {['f'] = AE_IFREG,
                                       ['d'] = AE_IFDIR,
                                       ['l'] = AE_IFLNK,
                                       ['h'] = AE_IFREG,
                                       ['c'] = AE_IFCHR};
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, member->path);
        archive_entry_set_mode(entry, types[(int)member->kind] | 06755);
        archive_entry_set_size(entry, member->kind == 'f' ? 4 : 0);
        archive_entry_set_symlink(entry, member->kind == 'l' ? member->target : NULL);
        archive_entry_set_hardlink(entry, member->kind == 'h' ? member->target : NULL);
        cr_assert_eq(archive_write_header(writer, entry), ARCHIVE_OK);
        archive_write_data(writer, "evil", 4);
        archive_entry_free(entry);
    }
    archive_write_free(writer);
    return extract_archive(read_bytes, bytes, target, err);
}

static size_t count_entries(const char *path)
{
    size_t count = 0;
    auto_closedir DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        count += !text_equal(entry->d_name, ".") && !text_equal(entry->d_name, "..");
    return count;
}

static bool outside_is_untouched(void)
{
    struct stat file, folder, root;
    auto_free char *text = file_read(victim, 100, NULL, NULL);
    bool made = lstat(target, &root) == 0;
    return text && text_equal(text, "safe") && lstat(victim, &file) == 0 && file.st_nlink == 1 &&
           file.st_mode == (S_IFREG | 0600) && file.st_mtime != 0 && lstat(outside, &folder) == 0 &&
           folder.st_mode == (S_IFDIR | 0700) && folder.st_mtime != 0 &&
           count_entries(outside) == 1 && count_entries(top) == 1U + made &&
           !(made && S_ISLNK(root.st_mode));
}

Test(extract, a_tree_takes_our_name_and_loses_its_set_id_bits)
{
    const struct member members[] = {{'d', "root", NULL},
                                     {'f', "root/...", NULL},
                                     {'h', "root/again", "root/..."},
                                     {'l', "root/link", "../outside"}};
    struct error err;
    struct stat status;
    umask(022);
    cr_assert(extract(members, ARRAY_SIZE(members), &err), "%s", err.message);
    cr_assert(stat("target/again", &status) == 0 && status.st_nlink == 2 && status.st_size == 4);
    cr_assert_eq(status.st_mode, S_IFREG | 0755);
    cr_assert(outside_is_untouched());
}

Test(extract, each_way_out_is_refused)
{
    const struct member ways[][2] = {
        {{'d', "root/a", NULL}, {'f', "root/../outside/victim", NULL}},
        {{'d', "root/a", NULL}, {'f', victim, NULL}},
        {{'d', "root/a", NULL}, {'f', "outside/victim", NULL}},
        {{'d', "root/a", NULL}, {'f', "rootless", NULL}},
        {{'d', "root/a", NULL}, {'h', "root/b", "root/../outside/victim"}},
        {{'d', "root/a", NULL}, {'h', "root/b", victim}},
        {{'d', "root/a", NULL}, {'c', "root/b", NULL}},
        {{'d', "root/a", NULL}, {'l', "root/.", outside}},
        {{'l', "root/a", outside}, {'f', "root/a/victim", NULL}},
        {{'l', "root/a", outside}, {'h', "root/b", "root/a/victim"}},
    };
    for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
        const struct member members[] = {{'d', "root", NULL}, ways[i][0], ways[i][1]};
        struct error err;
        cr_assert_not(extract(members, ARRAY_SIZE(members), &err), "way %zu", i);
        cr_assert(outside_is_untouched(), "way %zu", i);
        cr_assert(tree_remove(target, NULL));
    }
}

Test(extract, no_archive_reaches_outside_even_over_what_earlier_ones_left)
{
    const char *paths[] = {"root/a",     "root/a",        "root/b",       "root/b/",
                           "root/a/",    "root/a/.",      "root/a/b",     "root/a/victim",
                           "root/b/new", "root/b/victim", "root//a/",     "root/./a",
                           "root",       "root/",         "root/a/../..", "root/.."};
    const char *targets[] = {outside, victim, "../outside", "../outside/victim", "..", "b"};
    unsigned seed = 1, whole = 0;
    for (int round = 0; round < 1500; round++) {
        struct member members[5] = {{"dddddflh"[rand_r(&seed) % 8], "root", outside}};
        size_t count = 1 + (size_t)rand_r(&seed) % ARRAY_SIZE(members);
        for (size_t i = 1; i < count; i++) {
            char kind = "fdllh"[rand_r(&seed) % 5];
            const char *path = paths[(size_t)rand_r(&seed) % ARRAY_SIZE(paths)];
            size_t pick = (size_t)rand_r(&seed);
            members[i] = (struct member){kind, path,
                                         kind == 'h' ? paths[pick % ARRAY_SIZE(paths)]
                                                     : targets[pick % ARRAY_SIZE(targets)]};
        }
        struct error err;
        whole += extract(members, count, &err);
        cr_assert(outside_is_untouched(), "round %d", round);
        if (round % 5 == 0)
            cr_assert(tree_remove(target, NULL));
    }
    cr_assert_gt(whole, 100);
}
