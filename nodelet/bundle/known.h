/* The digests of this node's large files that never change, so that each is read once, and so that
 * one which is already here is not fetched but linked, and shares its disk and page cache. They are
 * remembered by inode, in memory, and hold no file. Everything here blocks, on any thread. */
#pragma once

#include "nodelet/bundle/chunk.h"

/* chunk_describe, from memory if it can be. */
Cube__BundleFile *known_describe(int fd, struct error *err);
/* Notes that the file has this content. */
void known_add(int fd, const Cube__BundleFile *file);

/* Makes `target` a name of a file with that size and digest, if the node has one. */
bool known_link(const Cube__BundleFile *wanted, const char *target);
