/* Applies tar archives, plain or compressed with gzip, zstd, xz or bzip2, to a tree. Owners, modes,
 * times, hard links and extended attributes are kept. Devices and sockets are left out. */
#pragma once

#include "nodelet/layer/filetree.h"

/* Some bytes of a file of the host. */
struct extent {
    int fd;
    uint64_t offset, size;
};

struct unpack_options {
    /* The archive is an OCI layer: names that start with ".wh." remove files of earlier layers. */
    bool whiteouts;
    /* Optional. The folder of the tree to unpack into. */
    const char *into;
    /* Optional. Paths to leave out, with all that is under them; ends with NULL. */
    const char *const *skip;
};

bool unpack(struct filetree *tree, const struct extent *archive,
            const struct unpack_options *options, struct error *err);
/* Whether the bytes are an archive with at least one file. */
bool unpack_recognises(const struct extent *archive);

/* The whole of an open file. */
struct extent extent_of_file(int fd);

static inline struct extent extent_of_node(const struct file_node *node)
{
    return (struct extent){node->fd, node->offset, node->size};
}
