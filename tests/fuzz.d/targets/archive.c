/* Archives and layers: the agent's tar reader, cubectl's, and an image's way from tar to erofs and
 * back. */
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <ftw.h>
#include <zstd.h>

#include "common/base/file.h"
#include "cubectl/backup/bundle.h"
#include "cubectl/remote/extract.h"
#include "guest/agent/file/tar_reader.h"
#include "nodelet/layer/erofs.h"
#include "nodelet/layer/unpack.h"
#include "tests/fuzz.d/fence.h"
#include "tests/fuzz.d/target.h"

#define OUT FENCE_SCRATCH "/out"

/* A first byte that picks another reader than the agent's. */
enum {
    FOR_COPY = 0xfe,
    FOR_RESTORE = 0xff
};

/* A copy in which each block that looks like a header has a true checksum. */
static uint8_t *with_checksums(struct input input)
{
    uint8_t *copy = xmemdup(input.data, input.size);
    for (size_t at = 0; at + TAR_BLOCK <= input.size; at += TAR_BLOCK) {
        struct tar_header *header = (struct tar_header *)(copy + at);
        if (memcmp(header->magic, "ustar", 5) == 0)
            text_format(header->checksum, sizeof(header->checksum), "%06o",
                        (unsigned)tar_checksum(header));
    }
    return copy;
}

struct listing {
    struct evbuffer *notes;
    uint64_t due;
};

static bool begin(const struct tar_member *member, void *context, struct error *err)
{
    (void)err;
    struct listing *listing = context;
    listing->due = member->size;
    evbuffer_add_printf(listing->notes, "%s %s %d %lo %lu %lu\n", member->path, member->target,
                        member->type, member->mode, member->uid, member->mtime);
    for (size_t i = 0; i < member->xattr_count; i++)
        evbuffer_add(listing->notes, member->xattrs[i].value, member->xattrs[i].size);
    return true;
}

static bool content(const void *data, size_t size, void *context, struct error *err)
{
    (void)err;
    struct listing *listing = context;
    require(size <= listing->due);
    listing->due -= size;
    return evbuffer_add(listing->notes, data, size) == 0;
}

static bool end(const struct tar_member *member, void *context, struct error *err)
{
    (void)err;
    struct listing *listing = context;
    require(listing->due == 0);
    return evbuffer_add_printf(listing->notes, "end of %s\n", member->path) > 0;
}

static bool read_tar(struct input input, size_t piece, struct evbuffer *notes)
{
    static const struct tar_handler handler = {begin, content, end};
    auto_free uint8_t *copy = with_checksums(input);
    struct listing listing = {.notes = notes};
    struct tar_reader *reader = tar_reader_new(&handler, &listing);
    bool whole = true;
    for (input.data = copy; whole && input.size > 0;) {
        struct input front = input_cut(&input, piece);
        whole = tar_reader_feed(reader, front.data, front.size, NULL);
    }
    whole = whole && tar_reader_finish(reader, NULL);
    tar_reader_free(reader);
    return whole;
}

static ssize_t give_input(void *input, void *data, size_t size, struct error *err)
{
    (void)err;
    size = MIN(size, ((struct input *)input)->size);
    input_take(input, data, size);
    return (ssize_t)size;
}

static int check_copied(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)kind;
    require(!S_ISCHR(status->st_mode) && !S_ISBLK(status->st_mode));
    require(!(status->st_mode & (S_ISUID | S_ISGID)) && status->st_uid == geteuid());
    if (place->level == 1 && !text_equal(path, OUT "/copy"))
        require(text_equal(path, OUT "/other") && status->st_size == 0 && status->st_nlink == 1);
    return 0;
}

/* `cubectl cp` changes nothing beside its target, and makes no device and nothing privileged. */
static bool copy_out(struct input input)
{
    auto_close int here = open(".", O_PATH);
    require(mknod(OUT "/other", S_IFREG | 0600, 0) == 0);
    struct error err;
    bool whole = extract_archive(give_input, &input, OUT "/copy", &err);
    require(fchdir(here) == 0 && file_exists(OUT "/other"));
    nftw(OUT, check_copied, 16, FTW_PHYS);
    return whole;
}

static json_t *read_backup(int fd, const char *folder)
{
    auto_free char *path = xasprintf("/proc/self/fd/%d", fd);
    struct error err;
    return bundle_read(path, folder, &err);
}

static int make_backup(int database)
{
    int fd = empty_file();
    struct bundle_member member = {BUNDLE_DATABASE, database};
    auto_json json_t *manifest = bundle_write(fd, &member, 1, NULL);
    require(manifest);
    return fd;
}

/* A backup that is accepted has a database, which survives another. */
static bool restore(struct input input)
{
    auto_close int fd = input_file(input);
    auto_json json_t *manifest = read_backup(fd, OUT "/first");
    if (!manifest)
        return false;
    auto_close int database = open(OUT "/first/" BUNDLE_DATABASE, O_RDONLY);
    auto_close int next = make_backup(database);
    auto_json json_t *again = read_backup(next, OUT "/second");
    require(again);
    return true;
}

static bool run_tar(struct input input)
{
    if (input.size == 0 || *input.data < FOR_COPY)
        return same_in_pieces(read_tar, input);
    bool copying = input_byte(&input) == FOR_COPY;
    auto_free uint8_t *copy = with_checksums(input);
    require(mkdir(OUT, 0700) == 0);
    bool accepted = (copying ? copy_out : restore)((struct input){copy, input.size});
    require(tree_remove(OUT, NULL));
    return accepted;
}

#define TEN "0123456789"
#define LONG_NAME TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN

/* Of at most `count` of its members. */
static int make_tar(int format, size_t count)
{
    /* `text` is a link's target. A mode with no type makes a hard link. */
    static const struct {
        const char *path;
        mode_t mode;
        const char *text, *xattr;
    } members[] = {
        {"d", S_IFDIR | 0755, NULL, NULL},
        {"d/f", S_IFREG | 0644, "text", "user.a"},
        {"d/l", S_IFLNK | 0777, "../d", NULL},
        {"d/h", 0, "d/f", NULL},
        {"d/l/h", 0, "d/f", NULL},
        {LONG_NAME, S_IFLNK, LONG_NAME, NULL},
        {"e/p", S_IFIFO | 0600, NULL, NULL},
        {"e/.wh..wh..opq", S_IFREG, NULL, NULL},
        {"d/.wh.x", S_IFREG, NULL, NULL},
        {"early", 0, "late", NULL},
        {"late", S_IFREG, NULL, "com.apple.quarantine"},
        {"device", S_IFCHR, NULL, NULL},
    };
    int fd = empty_file();
    struct archive *archive = archive_write_new();
    archive_write_set_format(archive, format);
    archive_write_set_bytes_per_block(archive, TAR_BLOCK);
    archive_write_open_fd(archive, fd);
    for (size_t i = 0; i < MIN(count, ARRAY_SIZE(members)); i++) {
        struct archive_entry *entry = archive_entry_new();
        mode_t mode = members[i].mode;
        const char *text = members[i].text;
        size_t size = S_ISREG(mode) && text ? strlen(text) : 0;
        archive_entry_set_pathname(entry, members[i].path);
        archive_entry_set_mode(entry, mode ? mode : S_IFREG);
        archive_entry_set_size(entry, (la_int64_t)size);
        archive_entry_set_symlink(entry, S_ISLNK(mode) ? text : NULL);
        archive_entry_set_hardlink(entry, mode ? NULL : text);
        if (members[i].xattr) {
            archive_entry_xattr_add_entry(entry, members[i].xattr, "y", 1);
            archive_entry_set_uid(entry, 3000000);
        }
        require(archive_write_header(archive, entry) == ARCHIVE_OK);
        if (size)
            archive_write_data(archive, text, size);
        archive_entry_free(entry);
    }
    archive_write_free(archive);
    return fd;
}

static const int formats[] = {ARCHIVE_FORMAT_TAR_PAX_RESTRICTED, ARCHIVE_FORMAT_TAR_GNUTAR};

static void seed_tar(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
        auto_close int tar = make_tar(formats[i], SIZE_MAX);
        seed_add_literal("\x65");
        seed_add_file(tar);
        seed_end(true);
    }
    /* The fifth member lies behind a link. */
    for (size_t count = 4; count <= 5; count++) {
        auto_close int tar = make_tar(formats[0], count);
        seed_add_value((uint8_t){FOR_COPY});
        seed_add_file(tar);
        seed_end(count == 4);
    }
    /* Out of its zstd, which is read all the same, so that a change reaches the archive. */
    static uint8_t packed[16 << 10], plain[16 << 10];
    auto_close int database = input_file(input_literal("rows"));
    auto_close int backup = make_backup(database);
    ssize_t size = pread(backup, packed, sizeof(packed), 0);
    size_t frame = ZSTD_findFrameCompressedSize(packed, (size_t)size);
    size_t plain_size = ZSTD_decompress(plain, sizeof(plain), packed, frame);
    require(!ZSTD_isError(plain_size));
    seed_add_value((uint8_t){FOR_RESTORE});
    seed_add(plain, plain_size);
    seed_end(true);
}

static struct filetree *new_tree(void)
{
    struct filetree *tree =
        filetree_new(FENCE_SCRATCH, &(struct filetree_limits){.size = MIB}, NULL);
    require(tree);
    return tree;
}

/* No name in a tree can lead elsewhere, and each file's content can be read. */
static void describe(const struct file_node *folder, struct evbuffer *notes)
{
    auto_free const struct table_entry **list = filetree_list(folder);
    for (size_t i = 0; list[i]; i++) {
        const char *name = list[i]->key;
        require(*name && !strchr(name, '/') && !text_equal(name, ".") && !text_equal(name, ".."));
        const struct file_node *node = filetree_child(folder, name);
        if (!node)
            continue;
        const struct file_attributes *has = &node->attributes;
        evbuffer_add_printf(notes, "%s %o %u %u %s %zu(", name, has->mode, has->uid, has->gid,
                            node->target ?: "", has->xattr_count);
        if (file_is(node, S_IFREG)) {
            auto_free char *bytes = filetree_read(node, MIB, NULL);
            require(bytes);
            evbuffer_add(notes, bytes, node->size);
        }
        describe(node, notes);
        evbuffer_add_printf(notes, ")");
    }
}

static bool apply_layer(struct filetree *tree, int fd)
{
    auto_free char *path = xasprintf("/proc/self/fd/%d", fd);
    struct error err;
    return erofs_apply(tree, path, &err);
}

static bool apply_tar(struct filetree *tree, int fd)
{
    struct extent extent = extent_of_file(fd);
    struct error err;
    filetree_next_layer(tree);
    return unpack(tree, &extent, &(struct unpack_options){.whiteouts = true}, &err);
}

/* Whatever an archive unpacks to comes back the same from the layer that is written of it. */
static bool run_unpack(struct input input)
{
    auto_free uint8_t *copy = with_checksums(input);
    auto_close int tar = input_file((struct input){copy, input.size});
    auto_filetree struct filetree *tree = new_tree();
    struct extent extent = extent_of_file(tar);
    bool recognised = unpack_recognises(&extent);
    if (!apply_tar(tree, tar))
        return false;
    require(recognised || !filetree_changed(tree));
    struct evbuffer *before = evbuffer_new(), *after = evbuffer_new();
    auto_filetree struct filetree *again = new_tree();
    char digest[DIGEST_TEXT_SIZE];
    describe(tree->root, before);
    require(erofs_write(tree, digest, NULL));
    require(apply_layer(again, tree->fd));
    describe(again->root, after);
    require(same_notes(before, after));
    evbuffer_free(before);
    evbuffer_free(after);
    return true;
}

static void seed_unpack(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
        auto_close int tar = make_tar(formats[i], SIZE_MAX);
        seed_add_file(tar);
        seed_end(true);
    }
}

static bool run_erofs(struct input input)
{
    auto_close int layer = input_file(input);
    auto_filetree struct filetree *tree = new_tree();
    if (!apply_layer(tree, layer))
        return false;
    struct evbuffer *notes = evbuffer_new();
    describe(tree->root, notes);
    evbuffer_free(notes);
    return true;
}

static void seed_erofs(void)
{
    auto_close int tar = make_tar(formats[0], SIZE_MAX);
    auto_filetree struct filetree *tree = new_tree();
    require(apply_tar(tree, tar) && erofs_write(tree, NULL, NULL));
    seed_add_file(tree->fd);
    seed_end(true);
}

const struct fuzz_target archive_targets[] = {
    {"tar", "guest/agent/file/tar_reader.c cubectl/remote/extract.c cubectl/backup/bundle.c",
     run_tar, seed_tar},
    {"unpack", "nodelet/layer/unpack.c nodelet/layer/decoder.c nodelet/layer/erofs_write.c",
     run_unpack, seed_unpack},
    {"erofs", "nodelet/layer/erofs_read.c", run_erofs, seed_erofs},
    {0},
};
