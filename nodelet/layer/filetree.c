#include "nodelet/layer/filetree.h"

#include <fcntl.h>
#include <limits.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "nodelet/layer/erofs_format.h"

enum {
    LINKS_MAX = 40, /* followed in one path, as in Linux */
    ENTRY_COST = 96,
};

struct file_scrap {
    struct file_scrap *next;
    char data[];
};

/* Not O_TMPFILE, which network and FUSE file systems lack. */
int filetree_open_nameless(const char *folder)
{
    auto_free char *path = xasprintf("%s/nameless-XXXXXX", folder);
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0)
        unlink(path);
    return fd;
}

struct filetree *filetree_new(const char *path, const struct filetree_limits *limits,
                              struct error *err)
{
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    if (fd < 0 && errno == EEXIST)
        fd = filetree_open_nameless(path);
    if (fd < 0) {
        error_format_errno(err, "create %s", path);
        return NULL;
    }
    struct filetree *tree = xnew(struct filetree);
    tree->fd = fd;
    tree->end = FILETREE_BLOCK;
    tree->layer = 1;
    tree->limits = *limits;
    tree->root = filetree_node(tree, &(struct file_attributes){.mode = S_IFDIR | 0755});
    return tree;
}

void filetree_free(struct filetree *tree)
{
    if (!tree)
        return;
    for (struct file_node *node = tree->nodes, *next; node; node = next) {
        next = node->next;
        table_clear(&node->entries, free);
        free(node);
    }
    for (struct file_scrap *scrap = tree->scraps, *next; scrap; scrap = next) {
        next = scrap->next;
        free(scrap);
    }
    for (size_t i = 0; i < tree->fd_count; i++)
        close(tree->fds[i]);
    close(tree->fd);
    free(tree->fds);
    free(tree);
}

void filetree_next_layer(struct filetree *tree)
{
    tree->layer++;
}

void filetree_settle(struct filetree *tree)
{
    tree->settled = tree->layer++;
}

bool filetree_is_new(const struct filetree *tree, const struct file_entry *entry)
{
    return entry->layer > tree->settled;
}

bool filetree_changed(const struct filetree *tree)
{
    const struct file_entry *entry;
    table_foreach (entry, &tree->root->entries)
        if (filetree_is_new(tree, entry))
            return true;
    return false;
}

bool filetree_check(const struct filetree *tree, struct error *err)
{
    if (tree->limits.cancelled && *tree->limits.cancelled)
        return error_set(err, ERROR_CANCELLED, "cancelled");
    if (tree->limits.deadline && clock_monotonic_ms() > tree->limits.deadline)
        return error_set(err, ERROR_TIMEOUT, "handling the files takes too long");
    return tree->memory <= FILETREE_MEMORY_MAX ||
           error_set(err, ERROR_TOO_LARGE,
                     "too many files: their names and attributes exceed %d MiB",
                     FILETREE_MEMORY_MAX >> 20);
}

void *filetree_keep(struct filetree *tree, const void *data, size_t size)
{
    struct file_scrap *scrap = xcalloc(1, sizeof *scrap + size + 1);
    if (size)
        memcpy(scrap->data, data, size);
    scrap->next = tree->scraps;
    tree->scraps = scrap;
    tree->memory += sizeof *scrap + size;
    return scrap->data;
}

struct file_node *filetree_node(struct filetree *tree, const struct file_attributes *attributes)
{
    struct file_node *node = xnew(struct file_node);
    node->attributes = *attributes;
    if (attributes->xattr_count)
        node->attributes.xattrs = filetree_keep(
            tree, attributes->xattrs, attributes->xattr_count * sizeof(struct file_xattr));
    node->fd = -1;
    node->next = tree->nodes;
    tree->nodes = node;
    tree->memory += sizeof *node;
    return node;
}

static bool is_in_linux_namespace(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(erofs_prefixes); i++)
        if (erofs_prefixes[i] && text_after(name, erofs_prefixes[i]))
            return true;
    return false;
}

bool filetree_add_xattr(struct filetree *tree, struct file_attributes *attributes, const char *name,
                        const void *value, size_t size, struct error *err)
{
    if (!is_in_linux_namespace(name) || text_after(name, "user.overlay.") ||
        text_after(name, "trusted.overlay."))
        return true;
    size_t total = strlen(name) + size + 8;
    for (size_t i = 0; i < attributes->xattr_count; i++) {
        if (text_equal(attributes->xattrs[i].name, name))
            return true;
        total += strlen(attributes->xattrs[i].name) + attributes->xattrs[i].size + 8;
    }
    if (strlen(name) > XATTR_NAME_MAX || total >= FILETREE_XATTRS_MAX)
        return error_set(err, ERROR_TOO_LARGE, "its extended attributes are too large");
    struct file_xattr xattr = {filetree_keep(tree, name, strlen(name)),
                               filetree_keep(tree, value, size), size};
    array_append(attributes->xattrs, attributes->xattr_count, xattr);
    return true;
}

struct file_node *filetree_child(const struct file_node *folder, const char *name)
{
    const struct file_entry *entry = table_get(&folder->entries, name);
    return entry && !file_is(entry->node, S_IFCHR) ? entry->node : NULL;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(const struct table_entry *const *)a)->key,
                  (*(const struct table_entry *const *)b)->key);
}

const struct table_entry **filetree_list(const struct file_node *folder)
{
    const struct table_entry **list = xcalloc(folder->entries.count + 1, sizeof *list);
    size_t count = 0;
    for (size_t i = 0; i < folder->entries.bucket_count; i++)
        for (const struct table_entry *item = folder->entries.buckets[i]; item; item = item->next)
            list[count++] = item;
    qsort(list, count, sizeof *list, compare_names);
    return list;
}

static void touch(struct filetree *tree, struct file_entry *entry, struct file_node *folder)
{
    for (; entry && entry->layer != tree->layer; entry = folder->entry, folder = folder->parent) {
        entry->covers |= entry->layer > 0 && !filetree_is_new(tree, entry);
        entry->layer = tree->layer;
    }
}

static bool check_name(const struct file_node *folder, const char *name, struct error *err)
{
    if (!*name || text_equal(name, ".") || text_equal(name, "..") || strchr(name, '/'))
        return error_set(err, ERROR_INVALID, "'%.64s' cannot be the name of a file", name);
    if (strlen(name) > NAME_MAX)
        return error_set(err, ERROR_INVALID, "the name '%.64s...' is over %d bytes", name,
                         NAME_MAX);
    return folder->depth < FILETREE_DEPTH_MAX ||
           error_set(err, ERROR_TOO_LARGE, "folders are nested over %d deep", FILETREE_DEPTH_MAX);
}

struct file_node *filetree_put(struct filetree *tree, struct file_node *folder, const char *name,
                               struct file_node *node, struct error *err)
{
    if (!check_name(folder, name, err) || !filetree_check(tree, err))
        return NULL;
    struct file_entry *entry = table_get(&folder->entries, name);
    if (!entry) {
        table_put(&folder->entries, name, entry = xnew(struct file_entry));
        tree->memory += ENTRY_COST + strlen(name);
    }
    touch(tree, entry, folder);

    if (file_is(node, S_IFDIR) && file_is(entry->node, S_IFDIR)) {
        entry->node->attributes = node->attributes;
        return entry->node;
    }
    if (file_is(node, S_IFDIR)) {
        node->parent = folder;
        node->entry = entry;
        node->depth = folder->depth + 1;
        node->opaque = entry->covers;
    }
    return entry->node = node;
}

void filetree_unlink(struct filetree *tree, struct file_node *folder, const char *name)
{
    struct file_entry *entry = table_get(&folder->entries, name);
    if (!entry)
        return;
    touch(tree, entry, folder);
    /* A whiteout that hides nothing would show up in the listing of a folder. */
    if (entry->covers)
        entry->node = filetree_node(tree, &(struct file_attributes){.mode = S_IFCHR});
    else
        free(table_remove(&folder->entries, name));
}

void filetree_hide_earlier(struct filetree *tree, struct file_node *folder)
{
    auto_free const struct table_entry **list = filetree_list(folder);
    for (size_t i = 0; list[i]; i++) {
        const struct file_entry *entry = list[i]->value;
        if (entry->layer < tree->layer)
            filetree_unlink(tree, folder, list[i]->key);
        else if (file_is(entry->node, S_IFDIR))
            filetree_hide_earlier(tree, entry->node);
    }
}

struct walk {
    struct file_node *root;
    /* If set, missing folders are made in it. */
    struct filetree *maker;
    struct file_attributes attributes;
    unsigned links;
    struct error *err;
};

static struct file_node *walk_path(struct walk *walk, struct file_node *at, const char *path,
                                   bool follow)
{
    auto_free char *copy = xstrdup(path);
    char *rest = copy;
    if (*path == '/')
        at = walk->root;
    for (const char *name; at && (name = strsep(&rest, "/"));) {
        if (!file_is(at, S_IFDIR)) {
            error_format(walk->err, ERROR_INVALID, "a part of %.300s is not a folder", path);
            return NULL;
        }
        if (text_equal(name, "..") && at->parent)
            at = at->parent;
        if (!*name || text_equal(name, ".") || text_equal(name, ".."))
            continue;

        struct file_node *next = filetree_child(at, name);
        if (!next && walk->maker)
            next = filetree_put(walk->maker, at, name,
                                filetree_node(walk->maker, &walk->attributes), walk->err);
        if (next && file_is(next, S_IFLNK) && (rest || follow)) {
            if (++walk->links > LINKS_MAX) {
                error_format(walk->err, ERROR_INVALID, "%.300s is a loop of links", path);
                return NULL;
            }
            next = walk_path(walk, at, next->target, true);
        }
        at = next;
    }
    return at;
}

struct file_node *filetree_find(const struct filetree *tree, const char *path, bool follow)
{
    return walk_path(&(struct walk){.root = tree->root}, tree->root, path, follow);
}

struct file_node *filetree_folder(struct filetree *tree, const char *path, uint32_t uid,
                                  uint32_t gid, struct error *err)
{
    struct walk walk = {
        .root = tree->root,
        .maker = tree,
        .attributes = {.mode = S_IFDIR | 0755, .uid = uid, .gid = gid, .modified = {time(NULL), 0}},
        .err = err,
    };
    struct file_node *folder = walk_path(&walk, tree->root, path, true);
    if (folder && !file_is(folder, S_IFDIR)) {
        error_format(err, ERROR_INVALID, "%.300s is not a folder", path);
        return NULL;
    }
    return folder;
}

bool filetree_append(struct filetree *tree, struct file_node *node, const void *data, size_t size,
                     struct error *err)
{
    if (node->fd < 0) {
        node->fd = tree->fd;
        node->offset = tree->end = roundup(tree->end, FILETREE_BLOCK);
    }
    if (tree->end + size > tree->limits.size + FILETREE_BLOCK)
        return error_set(err, ERROR_TOO_LARGE,
                         "the files unpack to more than the limit of %llu MiB",
                         (unsigned long long)(tree->limits.size / MIB));
    if (!file_write_at(tree->fd, data, size, tree->end))
        return error_from_errno(err, "store a file");
    tree->end += size;
    node->size += size;
    return filetree_check(tree, err);
}

char *filetree_read(const struct file_node *node, size_t max_size, struct error *err)
{
    if (node->size > max_size) {
        error_format(err, ERROR_TOO_LARGE, "it is over %zu bytes long", max_size);
        return NULL;
    }
    auto_free char *content = xcalloc(1, node->size + 1);
    if (!file_read_at(node->fd, content, node->size, node->offset)) {
        error_format_errno(err, "read a file");
        return NULL;
    }
    return take_pointer(&content);
}
