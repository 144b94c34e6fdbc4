/* A file system in memory, with the content of its files left in files of the host.
 *
 * Archives are unpacked into one of these and layers are written from it, so no name, link, mode or
 * device from an image or a guest ever reaches the host's own file system. Paths resolve as they
 * would after chroot: ".." and links stop at the root.
 *
 * A tree is made by applying layers in order. filetree_settle draws a line under those so far; what
 * changes after that is what erofs_write writes, with whiteouts for what went from below the line.
 * Everything in this folder blocks: call it off the event loop. */
#pragma once

#include <stdatomic.h>
#include <sys/stat.h>
#include <time.h>

#include "common/base/cleanup.h"
#include "common/base/error.h"
#include "common/base/table.h"

enum {
    FILETREE_BLOCK = 4096,
    FILETREE_DEPTH_MAX = 256,
    FILETREE_XATTRS_MAX = 64 << 10,  /* bytes a file */
    FILETREE_MEMORY_MAX = 512 << 20, /* about a million and a half files */
};

struct file_xattr {
    char *name;
    void *value;
    size_t size;
};

struct file_attributes {
    uint32_t mode, uid, gid;
    struct timespec modified;
    struct file_xattr *xattrs; /* owned by the tree, and never changed once in it */
    size_t xattr_count;
};

/* A file, folder, link or FIFO; or, as a character device, a whiteout. The tree owns it. */
struct file_node {
    struct file_attributes attributes;
    /* A regular file's content, and a link's. */
    int fd;
    uint64_t offset, size;
    const char *target;

    /* A folder's names, each a struct file_entry. */
    struct table entries;
    struct file_node *parent;
    struct file_entry *entry;
    unsigned depth;
    bool opaque; /* it hides the folder of that name below the line */

    /* For whoever is walking the tree: what this node became. */
    void *mark;
    struct file_node *next;
};

struct file_entry {
    struct file_node *node;
    unsigned layer; /* the last that changed it, or anything under it */
    bool covers;    /* the name also exists below the line */
};

struct filetree_limits {
    uint64_t size; /* of the content that is added */
    /* Optional. Another thread sets it to make the work fail soon, with ERROR_CANCELLED. */
    const atomic_bool *cancelled;
    int64_t deadline; /* on the monotonic clock, or 0 */
};

struct filetree {
    struct file_node *root, *nodes;
    unsigned layer, settled;
    /* New content goes here, each file from the start of a block. The first block is left free. */
    int fd;
    uint64_t end;
    struct filetree_limits limits;
    size_t memory;
    /* What goes when the tree does. */
    int *fds;
    size_t fd_count;
    struct file_scrap *scraps;
};

/* An empty tree whose content goes to a new file at `path`, or to a nameless one in `path` if that
 * is a folder. */
struct filetree *filetree_new(const char *path, const struct filetree_limits *limits,
                              struct error *err);
/* Such a nameless file, or -1 with errno set. */
int filetree_open_nameless(const char *folder);
void filetree_free(struct filetree *tree);

static inline void cleanup_filetree(struct filetree **tree)
{
    filetree_free(*tree);
}

#define auto_filetree auto_cleanup(cleanup_filetree)

void filetree_next_layer(struct filetree *tree);
void filetree_settle(struct filetree *tree);
/* Whether the entry is part of the layer to be written. */
bool filetree_is_new(const struct filetree *tree, const struct file_entry *entry);
bool filetree_changed(const struct filetree *tree);

static inline bool file_is(const struct file_node *node, uint32_t type)
{
    return node && (node->attributes.mode & S_IFMT) == type;
}

/* These give NULL if there is no such file. Whiteouts are not files. */
struct file_node *filetree_child(const struct file_node *folder, const char *name);
/* `follow` is about a link in the last place; those before it are always followed. */
struct file_node *filetree_find(const struct filetree *tree, const char *path, bool follow);
/* The folder's names in order, whiteouts included. The caller frees the array alone. */
const struct table_entry **filetree_list(const struct file_node *folder);

/* The folder at `path`. Those that are missing are made, with mode 755 and this owner. */
struct file_node *filetree_folder(struct filetree *tree, const char *path, uint32_t uid,
                                  uint32_t gid, struct error *err);
/* A node that has no name yet. */
struct file_node *filetree_node(struct filetree *tree, const struct file_attributes *attributes);
/* Names a node, in place of whatever had the name. But a folder put over a folder only gives that
 * its attributes. Returns the node that has the name now, or NULL. */
struct file_node *filetree_put(struct filetree *tree, struct file_node *folder, const char *name,
                               struct file_node *node, struct error *err);
void filetree_unlink(struct filetree *tree, struct file_node *folder, const char *name);
/* Unlinks all under the folder that comes from earlier layers than the present one. */
void filetree_hide_earlier(struct filetree *tree, struct file_node *folder);

/* Adds to the content of a regular file. Only the last one to be given content can take more. */
bool filetree_append(struct filetree *tree, struct file_node *node, const void *data, size_t size,
                     struct error *err);
/* A regular file's content on the heap with a NUL after it, or NULL. */
char *filetree_read(const struct file_node *node, size_t max_size, struct error *err);
/* A copy, with a NUL after it, that lasts as long as the tree. */
void *filetree_keep(struct filetree *tree, const void *data, size_t size);
/* Adds an extended attribute, unless it is overlayfs's own, Linux has no such namespace, or they
 * have it already. The array is on the heap until filetree_node has copied it. */
bool filetree_add_xattr(struct filetree *tree, struct file_attributes *attributes, const char *name,
                        const void *value, size_t size, struct error *err);
/* Fails if the work was cancelled or is overdue, or the tree has outgrown FILETREE_MEMORY_MAX. */
bool filetree_check(const struct filetree *tree, struct error *err);
