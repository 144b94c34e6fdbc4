#include "nodelet/layer/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <limits.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/template/path.h"
#include "nodelet/layer/edit.h"

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_MARK ".wh..wh..opq"

enum {
    BUFFER_SIZE = 256 << 10
};

struct hard_link {
    const char *path, *target;
};

struct unpacking {
    struct filetree *tree;
    const struct unpack_options *options;
    struct archive *archive;
    struct extent rest;
    /* Those that came before their targets. */
    struct hard_link *links;
    size_t link_count;
    char input[BUFFER_SIZE], output[BUFFER_SIZE];
};

struct extent extent_of_file(int fd)
{
    off_t size = lseek(fd, 0, SEEK_END);
    return (struct extent){.fd = fd, .size = (uint64_t)MAX(size, 0)};
}

static la_ssize_t read_input(struct archive *archive, void *context, const void **buffer)
{
    struct unpacking *state = context;
    size_t size = MIN(state->rest.size, BUFFER_SIZE);
    if (!file_read_at(state->rest.fd, state->input, size, state->rest.offset)) {
        archive_set_error(archive, errno, "%s", strerror(errno));
        return -1;
    }
    state->rest.offset += size;
    state->rest.size -= size;
    *buffer = state->input;
    return (la_ssize_t)size;
}

static void finish(struct unpacking **state)
{
    archive_read_free((*state)->archive);
    free((*state)->links);
    free(*state);
}

static bool begin(struct unpacking *state, const struct extent *extent)
{
    state->rest = *extent;
    state->archive = archive_read_new();
    archive_read_support_format_tar(state->archive);
    archive_read_support_format_empty(state->archive);
    archive_read_support_filter_gzip(state->archive);
    archive_read_support_filter_zstd(state->archive);
    archive_read_support_filter_xz(state->archive);
    archive_read_support_filter_bzip2(state->archive);
    return archive_read_open(state->archive, state, NULL, read_input, NULL) == ARCHIVE_OK;
}

static bool damaged(const struct unpacking *state, struct error *err)
{
    const char *cause = archive_error_string(state->archive);
    return error_set(err, ERROR_INVALID, "the archive is damaged: %s", cause ? cause : "cut short");
}

/* Where a name in the archive leads, which is never above the folder being unpacked into. */
static char *place_of(const struct unpacking *state, const char *name)
{
    auto_free char *clean = path_join("/", name);
    return path_join(state->options->into ? state->options->into : "/", clean + 1);
}

static bool is_skipped(const struct unpacking *state, const char *path)
{
    for (const char *const *skip = state->options->skip; skip && *skip; skip++)
        if (path_within(path, *skip))
            return true;
    return false;
}

static bool link_now(struct filetree *tree, const struct hard_link *link, struct error *err)
{
    struct file_node *target = filetree_find(tree, link->target, false);
    if (!target || file_is(target, S_IFDIR))
        return error_set(err, ERROR_INVALID, "the target of the hard link, %.300s, is %s",
                         link->target, target ? "a folder" : "missing");
    return edit_put(tree, link->path, target, err);
}

static bool add_hard_link(struct unpacking *state, const char *path, const char *name,
                          struct error *err)
{
    auto_free char *target = place_of(state, name);
    if (filetree_find(state->tree, target, false))
        return link_now(state->tree, &(struct hard_link){path, target}, err);
    struct hard_link later = {filetree_keep(state->tree, path, strlen(path)),
                              filetree_keep(state->tree, target, strlen(target))};
    array_append(state->links, state->link_count, later);
    return true;
}

static void apply_whiteout(struct filetree *tree, const char *path)
{
    auto_free char *parent = path_parent(path);
    struct file_node *folder = filetree_find(tree, parent, true);
    if (!file_is(folder, S_IFDIR))
        return;
    if (text_equal(basename(path), OPAQUE_MARK)) {
        filetree_hide_earlier(tree, folder);
        return;
    }
    /* A whiteout applies to earlier layers only, wherever in its own layer it comes. */
    const char *name = basename(path) + strlen(WHITEOUT_PREFIX);
    const struct file_entry *entry = table_get(&folder->entries, name);
    if (entry && entry->layer < tree->layer)
        filetree_unlink(tree, folder, name);
    else if (entry && file_is(entry->node, S_IFDIR))
        filetree_hide_earlier(tree, entry->node);
}

static struct file_node *node_of(struct filetree *tree, struct archive_entry *entry,
                                 struct error *err)
{
    int64_t uid = archive_entry_uid(entry), gid = archive_entry_gid(entry);
    if (uid < 0 || uid >= UINT32_MAX || gid < 0 || gid >= UINT32_MAX) {
        error_format(err, ERROR_INVALID, "its owner is out of range");
        return NULL;
    }
    struct file_attributes attributes = {
        .mode = archive_entry_mode(entry) & (S_IFMT | 07777),
        .uid = (uint32_t)uid,
        .gid = (uint32_t)gid,
        .modified = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)},
    };
    const char *name;
    const void *value;
    size_t size;
    bool valid = true;
    archive_entry_xattr_reset(entry);
    while (valid && archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK)
        valid = filetree_add_xattr(tree, &attributes, name, value, size, err);
    struct file_node *node = valid ? filetree_node(tree, &attributes) : NULL;
    free(attributes.xattrs);
    return node;
}

static bool fill(struct unpacking *state, struct archive_entry *entry, struct file_node *node,
                 struct error *err)
{
    if (file_is(node, S_IFLNK)) {
        const char *target = archive_entry_symlink(entry);
        node->size = target ? strlen(target) : 0;
        if (node->size == 0 || node->size >= PATH_MAX)
            return error_set(err, ERROR_INVALID, "the link's target is empty or too long");
        node->target = filetree_keep(state->tree, target, node->size);
    }
    while (file_is(node, S_IFREG)) {
        la_ssize_t size = archive_read_data(state->archive, state->output, BUFFER_SIZE);
        if (size <= 0)
            return size == 0 || damaged(state, err);
        if (!filetree_append(state->tree, node, state->output, (size_t)size, err))
            return false;
    }
    return true;
}

static bool apply(struct unpacking *state, struct archive_entry *entry, const char *path,
                  struct error *err)
{
    if (state->options->whiteouts && text_after(basename(path), WHITEOUT_PREFIX)) {
        apply_whiteout(state->tree, path);
        return true;
    }
    if (archive_entry_hardlink(entry))
        return add_hard_link(state, path, archive_entry_hardlink(entry), err);

    mode_t type = archive_entry_filetype(entry);
    if (type != AE_IFREG && type != AE_IFDIR && type != AE_IFLNK && type != AE_IFIFO)
        return true;
    struct file_node *node = node_of(state->tree, entry, err);
    return node && fill(state, entry, node, err) && edit_put(state->tree, path, node, err);
}

bool unpack(struct filetree *tree, const struct extent *archive,
            const struct unpack_options *options, struct error *err)
{
    auto_cleanup(finish) struct unpacking *state = xnew(struct unpacking);
    state->tree = tree;
    state->options = options;
    if (!begin(state, archive))
        return damaged(state, err);
    auto_free char *top = place_of(state, "");

    /* A name that is not ASCII gives a warning, and comes through as the bytes that it was. */
    struct archive_entry *entry;
    for (int status; (status = archive_read_next_header(state->archive, &entry)) != ARCHIVE_EOF;) {
        const char *name =
            status == ARCHIVE_OK || status == ARCHIVE_WARN ? archive_entry_pathname(entry) : NULL;
        if (!name)
            return damaged(state, err);
        if (strlen(name) >= PATH_MAX)
            return error_set(err, ERROR_INVALID, "the path %.100s... is too long", name);
        /* What is passed over is still inflated, so it counts. */
        if ((uint64_t)archive_filter_bytes(state->archive, 0) / 2 > tree->limits.size + GIB ||
            (uint64_t)archive_entry_size(entry) > tree->limits.size)
            return error_set(err, ERROR_TOO_LARGE,
                             "the files unpack to more than the limit of %llu MiB",
                             (unsigned long long)(tree->limits.size / MIB));

        auto_free char *path = place_of(state, name);
        if (!filetree_check(tree, err))
            return false;
        if (!text_equal(path, top) && !is_skipped(state, path) && !apply(state, entry, path, err))
            return error_prefix(err, "%.300s", path);
    }
    for (size_t i = 0; i < state->link_count; i++)
        if (!link_now(tree, &state->links[i], err))
            return error_prefix(err, "%.300s", state->links[i].path);
    return true;
}

bool unpack_recognises(const struct extent *archive)
{
    auto_cleanup(finish) struct unpacking *state = xnew(struct unpacking);
    struct archive_entry *entry;
    if (!begin(state, archive))
        return false;
    int status = archive_read_next_header(state->archive, &entry);
    return status == ARCHIVE_OK || status == ARCHIVE_WARN;
}
