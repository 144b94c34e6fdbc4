#include "nodelet/layer/unpack.h"

#include <limits.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/template/path.h"
#include "nodelet/layer/edit.h"
#include "nodelet/layer/pieces.h"

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_MARK ".wh..wh..opq"

enum {
    NS_PER_SECOND = 1000000000
};

struct hard_link {
    const char *path, *target;
};

struct unpacking {
    struct filetree *tree;
    const struct unpack_options *options;
    char *top, *path;          /* of the archive's root, and of the latest member */
    struct file_node *filling; /* that member, if its content is wanted */
    uint64_t content_size;
    /* Those that came before their targets. */
    struct hard_link *links;
    size_t link_count;
};

struct extent extent_of_file(int fd)
{
    off_t size = lseek(fd, 0, SEEK_END);
    return (struct extent){.fd = fd, .size = (uint64_t)MAX(size, 0)};
}

static void finish(struct unpacking *state)
{
    free(state->top);
    free(state->path);
    free(state->links);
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

static struct file_node *node_of(struct filetree *tree, const Cube__ArchiveMember *member,
                                 struct error *err)
{
    if (member->uid < 0 || member->uid >= UINT32_MAX || member->gid < 0 ||
        member->gid >= UINT32_MAX) {
        error_format(err, ERROR_INVALID, "its owner is out of range");
        return NULL;
    }
    struct file_attributes attributes = {
        .mode = member->mode & (S_IFMT | 07777),
        .uid = (uint32_t)member->uid,
        .gid = (uint32_t)member->gid,
        .modified = {member->modified_s, member->modified_ns % NS_PER_SECOND},
    };
    bool valid = true;
    for (size_t i = 0; valid && i < member->n_attributes; i++) {
        const Cube__ArchiveAttribute *given = member->attributes[i];
        valid = filetree_add_xattr(tree, &attributes, given->name,
                                   given->value.data ?: (const void *)"", given->value.len, err);
    }
    struct file_node *node = valid ? filetree_node(tree, &attributes) : NULL;
    free(attributes.xattrs);
    return node;
}

static bool set_target(struct filetree *tree, struct file_node *node, const char *target,
                       struct error *err)
{
    node->size = strlen(target);
    if (node->size == 0 || node->size >= PATH_MAX)
        return error_set(err, ERROR_INVALID, "the link's target is empty or too long");
    node->target = filetree_keep(tree, target, node->size);
    return true;
}

static bool apply(struct unpacking *state, const Cube__ArchiveMember *member, struct error *err)
{
    const char *path = state->path;
    if (state->options->whiteouts && text_after(basename(path), WHITEOUT_PREFIX)) {
        apply_whiteout(state->tree, path);
        return true;
    }
    if (member->is_hard_link)
        return add_hard_link(state, path, member->target, err);

    mode_t mode = member->mode;
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode) && !S_ISFIFO(mode))
        return true;
    struct file_node *node = node_of(state->tree, member, err);
    state->filling = S_ISREG(mode) ? node : NULL;
    return node && (!S_ISLNK(mode) || set_target(state->tree, node, member->target, err)) &&
           edit_put(state->tree, path, node, err);
}

/* What is passed over is still inflated, so it counts. */
static bool check_size(struct unpacking *state, const Cube__ArchivePiece *piece, struct error *err)
{
    uint64_t limit = state->tree->limits.size;
    state->content_size += piece->content.len;
    if (MAX(piece->inflated, state->content_size) / 2 > limit + GIB ||
        (piece->member && piece->member->size > limit))
        return error_set(err, ERROR_TOO_LARGE,
                         "the files unpack to more than the limit of %llu MiB",
                         (unsigned long long)(limit / MIB));
    return true;
}

static bool take(struct unpacking *state, const Cube__ArchivePiece *piece, struct error *err)
{
    const Cube__ArchiveMember *member = piece->member;
    if (member && strlen(member->path) >= PATH_MAX)
        return error_set(err, ERROR_INVALID, "the path %.100s... is too long", member->path);
    if (!check_size(state, piece, err) || !filetree_check(state->tree, err))
        return false;
    if (!member)
        return !state->filling ||
               filetree_append(state->tree, state->filling, piece->content.data, piece->content.len,
                               err) ||
               error_prefix(err, "%.300s", state->path);
    free(state->path);
    state->path = place_of(state, member->path);
    state->filling = NULL;
    return text_equal(state->path, state->top) || is_skipped(state, state->path) ||
           apply(state, member, err) || error_prefix(err, "%.300s", state->path);
}

bool unpack(struct filetree *tree, const struct extent *archive,
            const struct unpack_options *options, struct error *err)
{
    auto_cleanup(finish) struct unpacking state = {.tree = tree, .options = options};
    state.top = place_of(&state, "");
    auto_pieces struct pieces *pieces = pieces_open(archive, tree, err);
    for (;;) {
        const Cube__ArchivePiece *piece = pieces ? pieces_next(pieces, err) : NULL;
        if (piece && !piece->member && piece->content.len == 0)
            break;
        if (!piece || !take(&state, piece, err))
            return false;
    }
    for (size_t i = 0; i < state.link_count; i++)
        if (!link_now(tree, &state.links[i], err))
            return error_prefix(err, "%.300s", state.links[i].path);
    return true;
}

bool unpack_recognises(const struct extent *archive)
{
    auto_pieces struct pieces *pieces = pieces_open(archive, NULL, NULL);
    const Cube__ArchivePiece *first = pieces ? pieces_next(pieces, NULL) : NULL;
    return first && first->member;
}
