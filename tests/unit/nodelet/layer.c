#include <archive.h>
#include <archive_entry.h>
#include <criterion/criterion.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "nodelet/layer/erofs.h"
#include "nodelet/layer/unpack.h"

enum {
    NOBODY = 65534,
    STACK = 4
};

static const struct filetree_limits limits = {.size = MIB};
static char folder[] = "/tmp/layer-XXXXXX";
static struct error err;
static unsigned seed = 1;

/* Nothing here may need root. */
static void set_up(void)
{
    cr_assert(geteuid() != 0 || seteuid(NOBODY) == 0);
    cr_assert(mkdtemp(folder));
}

static void tear_down(void)
{
    tree_remove(folder, NULL);
    /* The leak checker must be able to trace the process. */
    cr_assert(seteuid(getuid()) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0);
}

TestSuite(layer, .init = set_up, .fini = tear_down);

/* `content` is a link's target. A mode with no type makes a hard link. */
struct member {
    const char *path;
    mode_t mode;
    const char *content, *xattr;
};

static void add_member(struct archive *archive, const struct member *member)
{
    struct archive_entry *entry = archive_entry_new();
    size_t size = S_ISREG(member->mode) && member->content ? strlen(member->content) : 0;
    archive_entry_set_pathname(entry, member->path);
    archive_entry_set_mode(entry, member->mode ? member->mode : S_IFREG);
    archive_entry_set_size(entry, (la_int64_t)size);
    if (S_ISLNK(member->mode))
        archive_entry_set_symlink(entry, member->content);
    if (!member->mode)
        archive_entry_set_hardlink(entry, member->content);
    if (member->xattr)
        archive_entry_xattr_add_entry(entry, member->xattr, "y", 1);
    cr_assert_eq(archive_write_header(archive, entry), ARCHIVE_OK);
    if (size)
        archive_write_data(archive, member->content, size);
    archive_entry_free(entry);
}

/* The list ends with an empty member. */
static bool apply(struct filetree *tree, const struct member *members)
{
    auto_close int fd = memfd_create("layer", 0);
    struct archive *archive = archive_write_new();
    archive_write_set_format_pax_restricted(archive);
    archive_write_open_fd(archive, fd);
    for (; members->path; members++)
        add_member(archive, members);
    archive_write_free(archive);
    struct extent extent = extent_of_file(fd);
    filetree_next_layer(tree);
    return unpack(tree, &extent, &(struct unpack_options){.whiteouts = true}, &err);
}

#define APPLY(tree, ...) apply(tree, (const struct member[]){__VA_ARGS__, {0}})

static void describe_folder(FILE *out, const struct file_node *parent, const char *prefix)
{
    auto_free const struct table_entry **list = filetree_list(parent);
    for (size_t i = 0; list[i]; i++) {
        const struct file_node *node = filetree_child(parent, list[i]->key);
        if (!node)
            continue;
        auto_free char *path = xasprintf("%s/%s", prefix, list[i]->key);
        auto_free char *content = file_is(node, S_IFREG) ? filetree_read(node, MIB, NULL) : NULL;
        fprintf(out, "%s %o %s%s", path, node->attributes.mode, content ? content : "",
                node->target ? node->target : "");
        for (size_t j = 0; j < node->attributes.xattr_count; j++)
            fprintf(out, " %s", node->attributes.xattrs[j].name);
        fputc('\n', out);
        describe_folder(out, node, path);
    }
}

static char *describe(const struct filetree *tree)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    describe_folder(out, tree->root, "");
    fclose(out);
    return text;
}

static const char *path_of(int number)
{
    static char path[64];
    text_format(path, sizeof path, "%s/%d", folder, number);
    return path;
}

/* A tree of the first `count` layers, which will be layer `number` unless that is -1. */
static struct filetree *open_stack(int count, int number)
{
    if (number >= 0)
        unlink(path_of(number));
    struct filetree *tree = filetree_new(number < 0 ? folder : path_of(number), &limits, &err);
    cr_assert(tree, "%s", err.message);
    for (int i = 0; i < count; i++)
        cr_assert(erofs_apply(tree, path_of(i), &err), "%s", err.message);
    filetree_settle(tree);
    return tree;
}

static void assert_stack(int count, const char *expected)
{
    auto_filetree struct filetree *tree = open_stack(count, -1);
    auto_free char *text = describe(tree);
    cr_assert_str_eq(text, expected);
}

Test(layer, closed_folders_and_files_unpack_without_root_and_keep_their_modes)
{
    auto_filetree struct filetree *tree = open_stack(0, 0);
    cr_assert(APPLY(tree, {"closed", .mode = S_IFDIR | 0500}, {"closed/gone", .mode = S_IFREG}));
    cr_assert(APPLY(tree, {"closed/.wh.gone", .mode = S_IFREG},
                    {"closed/unreadable", S_IFREG, "text", "security.capability"}));
    cr_assert(erofs_write(tree, NULL, &err), "%s", err.message);
    assert_stack(1, "/closed 40500 \n/closed/unreadable 100000 text security.capability\n");
}

Test(layer, devices_and_overlay_attributes_are_left_out)
{
    auto_filetree struct filetree *tree = open_stack(0, 0);
    cr_assert(APPLY(tree, {"disk", .mode = S_IFBLK | 0666},
                    {"a", S_IFDIR, NULL, "user.overlay.opaque"},
                    {"b", S_IFDIR, NULL, "trusted.overlay.redirect"}));
    auto_free char *text = describe(tree);
    cr_assert_str_eq(text, "/a 40000 \n/b 40000 \n");
}

Test(layer, removed_content_is_not_left_in_the_image)
{
    auto_filetree struct filetree *tree = open_stack(0, 0);
    cr_assert(
        APPLY(tree, {"key", S_IFREG, "a private key", NULL}, {"other", S_IFREG, "public", NULL}));
    cr_assert(APPLY(tree, {".wh.key", .mode = S_IFREG}));
    cr_assert(erofs_write(tree, NULL, &err));
    size_t size;
    auto_free char *image = file_read(path_of(0), 4 * MIB, &size, NULL);
    cr_assert(memmem(image, size, "public", 6) && !memmem(image, size, "private", 7));
}

Test(layer, loops_depth_and_size_are_bounded)
{
    auto_filetree struct filetree *tree = open_stack(0, -1);
    cr_assert_not(APPLY(tree, {"loop", S_IFLNK, "loop", NULL}, {"loop/file", .mode = S_IFREG}));
    cr_assert(strstr(err.message, "loop of links"), "%s", err.message);

    auto_free char *text = xcalloc(1, MIB);
    for (int i = 0; i < 2 * (FILETREE_DEPTH_MAX + 2) - 1; i++)
        text[i] = i % 2 ? '/' : 'd';
    cr_assert_not(APPLY(tree, {text, .mode = S_IFREG}));
    cr_assert(strstr(err.message, "nested"), "%s", err.message);

    memset(text, 'x', MIB / 2 + 1);
    cr_assert_not(APPLY(tree, {"one", S_IFREG, text, NULL}, {"two", S_IFREG, text, NULL}));
    cr_assert(strstr(err.message, "limit of 1 MiB"), "%s", err.message);
}

#define PICK(...)                                                                                  \
    ((const char *[]){                                                                             \
        __VA_ARGS__})[(size_t)rand_r(&seed) % ARRAY_SIZE(((const char *[]){__VA_ARGS__}))]

/* Applies the same random changes to both. Some fail, and must then fail alike. */
static void change_both(struct filetree *one, struct filetree *other)
{
    static const mode_t modes[] = {S_IFREG | 0644, S_IFDIR | 0700, S_IFDIR | 0711, S_IFLNK, 0};
    for (int i = 0; i < 6; i++) {
        auto_free char *path = xasprintf("%s%s", PICK("", "", "a/", "b/", "a/b/", "../"),
                                         PICK("a", "b", "!", ".wh.a", ".wh.b", ".wh..wh..opq"));
        struct member member = {path, modes[(size_t)rand_r(&seed) % ARRAY_SIZE(modes)],
                                PICK("a", "/b", "../a/b"), PICK(NULL, "user.note")};
        cr_assert_eq(APPLY(one, member), APPLY(other, member));
    }
}

Test(layer, a_stack_of_changes_equals_their_sum_before_and_after_merging)
{
    for (int round = 0; round < 25; round++) {
        auto_filetree struct filetree *sum = open_stack(0, -1);
        for (int i = 0; i < STACK; i++) {
            auto_filetree struct filetree *tree = open_stack(i, i);
            change_both(tree, sum);
            cr_assert(erofs_write(tree, NULL, &err), "%s", err.message);
        }
        auto_free char *expected = describe(sum);
        assert_stack(STACK, expected);

        auto_filetree struct filetree *merged = open_stack(1, STACK);
        for (int i = 1; i < STACK; i++)
            cr_assert(erofs_apply(merged, path_of(i), &err));
        cr_assert(erofs_write(merged, NULL, &err));
        auto_free char *from = xstrdup(path_of(STACK));
        cr_assert_eq(rename(from, path_of(1)), 0);
        assert_stack(2, expected);
    }
}

Test(layer, a_damaged_image_is_read_safely)
{
    auto_filetree struct filetree *tree = open_stack(0, 0);
    cr_assert(APPLY(tree, {"a/file", S_IFREG, "text", "user.note"}, {"link", S_IFLNK, "a", NULL}));
    cr_assert(erofs_write(tree, NULL, &err));
    size_t size, refusals = 0;
    auto_free uint8_t *image = (uint8_t *)file_read(path_of(0), 4 * MIB, &size, NULL);
    for (size_t at = 0; at < tree->end; at++) {
        if (!image[at])
            continue;
        uint8_t damage = (uint8_t)rand_r(&seed);
        cr_assert(file_write_at(tree->fd, &damage, 1, at));
        auto_filetree struct filetree *reader = open_stack(0, -1);
        refusals += !erofs_apply(reader, path_of(0), &err);
        cr_assert(file_write_at(tree->fd, &image[at], 1, at));
    }
    cr_assert_gt(refusals, 0);
}
