/* Changes to a tree by path, as a program inside it would make them. Paths are absolute. */
#pragma once

#include "nodelet/layer/filetree.h"

/* Modified now. */
struct file_attributes edit_attributes(uint32_t mode, uint32_t uid, uint32_t gid);

/* Names a node, and makes the folders above it, as root, if they are missing. */
bool edit_put(struct filetree *tree, const char *path, struct file_node *node, struct error *err);
bool edit_write(struct filetree *tree, const char *path, const struct file_attributes *attributes,
                const char *text, struct error *err);

struct edit_copying {
    bool set_owner;
    uint32_t uid, gid;
    int mode; /* the permissions, or -1 to keep them */
};

/* The source may be in another tree, which must then outlive this one's erofs_write. Hard links
 * among the files stay, by means of their `mark`. A folder is merged into one that is there
 * already, or that a link there leads to, and leaves its attributes alone. */
bool edit_copy(struct filetree *tree, struct file_node *source, const char *path,
               const struct edit_copying *copying, struct error *err);
/* Copies what a folder holds into the folder at `path`. */
bool edit_copy_content(struct filetree *tree, const struct file_node *source, const char *path,
                       const struct edit_copying *copying, struct error *err);
