/* Our reader and writer, held against GNU tar. */
#include "guest/agent/file/archive.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <sys/xattr.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/message.h"
#include "common/base/text.h"
#include "common/layer/changes.h"
#include "common/loop/process.h"
#include "guest/agent/file/tar_reader.h"

#define MAKE_TREE                                                                                  \
    "long=$(printf %0120d 7); mkdir -p tree/$long/$long tree/empty; cd tree;"                      \
    "seq 70000 >$long/$long/big; : >none; head -c 512 /dev/zero >block; chmod 4750 block;"         \
    "ln block second; ln -s $long/$long/big link; mkfifo pipe; printf x >'new\nline'; chmod 500 "  \
    "empty; find . -exec touch -h -d @1700000000 {} +"
#define DESCRIBE                                                                                   \
    "find . -mindepth 1 \\( -type d -printf '%p %m\\n' -o -printf '%p %y %m %n %s %T@ %l\\n' \\) " \
    "| sort; find . -type f -exec cksum {} + | sort"

static char folder[] = "/tmp/cube-archive-XXXXXX";

static void enter_folder(void)
{
    cr_assert(mkdtemp(folder) && chdir(folder) == 0);
}

static void remove_folder(void)
{
    tree_remove(folder, NULL);
}

TestSuite(archive, .init = enter_folder, .fini = remove_folder);

static char *shell(const char *directory, const char *script)
{
    struct error err;
    char *output = NULL;
    struct process_options options = {.directory = directory};
    cr_assert(process_run(ARGV("sh", "-ec", script), &options, 120000, &output, &err), "%s",
              err.message);
    return output;
}

static void expect_same_as_tree(const char *copy)
{
    auto_free char *expected = shell("tree", DESCRIBE);
    auto_free char *got = shell(copy, DESCRIBE);
    cr_assert_str_eq(got, expected);
}

static bool write_out(const void *data, size_t size, void *fd, struct error *err)
{
    return file_write_all(*(int *)fd, data, size) || error_from_errno(err, "write");
}

static bool trickle_file(tar_sink *sink, void *sink_context, void *path, struct error *err)
{
    size_t size;
    auto_free char *data = file_read(path, 64 * MIB, &size, err);
    unsigned seed = 1;
    for (size_t at = 0, count; data && at < size; at += count) {
        count = 1 + (size_t)rand_r(&seed) % 1500;
        if (!sink(data + at, MIN(count, size - at), sink_context, err))
            return false;
    }
    return data != NULL;
}

Test(archive, tar_reads_what_is_exported)
{
    struct error err;
    free(shell(".", MAKE_TREE));
    auto_close int fd = creat("a.tar", 0600);
    cr_assert(archive_export("tree", write_out, &fd, &err), "%s", err.message);
    free(shell(".", "mkdir copy; tar -xpf a.tar -C copy"));
    expect_same_as_tree("copy");
}

Test(archive, extracts_what_tar_writes_also_over_itself)
{
    struct error err;
    auto_free char *copy = xasprintf("%s/copy", folder);
    free(shell(".", MAKE_TREE "; tar --format=gnu -cf ../gnu .; tar --format=pax -cf ../pax ."));
    cr_assert(archive_extract(copy, NULL, trickle_file, "gnu", &err), "%s", err.message);
    expect_same_as_tree("copy");
    cr_assert(archive_extract(copy, NULL, trickle_file, "pax", &err), "%s", err.message);
    expect_same_as_tree("copy");
}

Test(archive, refuses_a_way_out_and_a_cut)
{
    struct error err;
    auto_free char *copy = xasprintf("%s/copy", folder);
    free(shell(".", "seq 999 >f; tar -P --transform 's|^|a/../../|' -cf out f;"
                    "tar -cf - f | head -c 700 >cut; rm f"));
    cr_assert_not(archive_extract(copy, NULL, trickle_file, "out", &err));
    cr_assert(strstr(err.message, "outside") && !file_exists("f"), "%s", err.message);
    cr_assert_not(archive_extract(copy, NULL, trickle_file, "cut", &err));
    cr_assert(strstr(err.message, "cut short"), "%s", err.message);
}

static bool look_at_member(const struct tar_member *member, void *bytes, struct error *err)
{
    (void)err;
    *(size_t *)bytes += strlen(member->path) + strlen(member->target);
    return true;
}

static bool look_at_content(const void *data, size_t size, void *bytes, struct error *err)
{
    (void)err;
    *(size_t *)bytes += strnlen(data, size);
    return true;
}

Test(archive, damage_is_survived)
{
    static const struct tar_handler handler = {look_at_member, look_at_content, look_at_member};
    free(shell(".", "f=$(printf %0120d 7); echo a >$f; tar --format=pax -b1 -cf a.tar $f"));
    size_t size, seen = 0, refused = 0;
    auto_free char *good = file_read("a.tar", MIB, &size, NULL);
    cr_assert_not_null(good);
    for (unsigned round = 0, seed = 1; round < 3000; round++) {
        struct error err;
        auto_free char *data = xmemdup(good, size);
        for (int n = 0; n < 3; n++)
            data[rand_r(&seed) % (2 * TAR_BLOCK)] = "0179 =\n\x80x"[rand_r(&seed) % 10];
        struct tar_header *header = (struct tar_header *)data;
        text_format(header->checksum, sizeof(header->checksum), "%06o", tar_checksum(header));
        struct tar_reader *reader = tar_reader_new(&handler, &seen);
        if (!tar_reader_feed(reader, data, size, &err) || !tar_reader_finish(reader, &err)) {
            cr_assert_eq(err.code, ERROR_INVALID);
            refused++;
        }
        tar_reader_free(reader);
    }
    cr_assert(refused > 0 && seen > 0);
}

Test(archive, changes_carry_whiteouts_and_follow_no_link)
{
    struct error err;
    free(shell(".", "mkdir -p upper/a upper/b; echo x >upper/b/new; ln -s /etc upper/out"));
    if (mknod("upper/a/gone", S_IFCHR, 0) < 0 ||
        setxattr("upper/b", "user.overlay.opaque", "y", 1, 0) < 0)
        cr_skip_test("the file system of /tmp cannot be an overlay's upper layer");
    auto_close int upper = open("upper", O_RDONLY | O_DIRECTORY);
    auto_close int fd = creat("a.tar", 0600);
    cr_assert(layer_export(upper, 0, write_out, &fd, &err), "%s", err.message);
    auto_free char *names = shell(".", "! grep -q overlay a.tar && tar -tf a.tar | tr '\\n' ' '");
    cr_assert_str_eq(names, "a a/.wh.gone b b/.wh..wh..opq b/new out ");

    auto_message Cube__AgentChanges *list = layer_list(upper, &err);
    cr_assert(list && list->n_changes == 5);
    cr_assert(list->changes[1]->mode == 0 && list->changes[2]->opaque);
}
