/* Layers are uncompressed erofs images, with each file's content in whole blocks so that a guest
 * can map it. We write them ourselves, straight from archives, since mkfs.erofs wants the files
 * unpacked on the host first. */
#pragma once

#include "common/tls/digest.h"
#include "nodelet/layer/filetree.h"

/* Turns the tree's file into a layer of what has changed since filetree_settle, and syncs it. The
 * tree is then only fit to be freed. `digest`, unless it is NULL, gets a hash of everything in the
 * layer but its times. */
bool erofs_write(struct filetree *tree, char digest[DIGEST_TEXT_SIZE], struct error *err);

/* Applies a layer that erofs_write or guest/templates/build made. Content is not copied. */
bool erofs_apply(struct filetree *tree, const char *path, struct error *err);
