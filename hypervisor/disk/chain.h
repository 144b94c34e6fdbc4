/* A disk as a chain of layers: sealed ones, which never change and can be shared, under one top
 * layer that takes the writes. A read costs the same at any depth. See layer.h for the format.
 *
 * The chain deals in descriptors and knows no paths. It takes those that it is given, even when it
 * fails. All calls block, and none may overlap another on the same chain. */
#pragma once

#include <sys/uio.h>

#include "hypervisor/disk/layer.h"

enum {
    DISK_CHAIN_DEPTH_MAX = 255
};

struct disk_chain;

/* `sealed` is oldest first, and may be empty. `top` is open for reading and writing. It is either
 * empty, or, with no sealed layers, a sparse raw image of `size` bytes such as mkfs makes. A `size`
 * of zero means that of the layers or the image. Checks each layer's index, but not its data: that
 * is disk_layer_verify. */
struct disk_chain *disk_chain_open(const int *sealed, size_t count, int top, uint64_t size,
                                   struct error *err);
void disk_chain_close(struct disk_chain *chain);

uint64_t disk_chain_size(const struct disk_chain *chain);
/* The number of sealed layers. */
size_t disk_chain_depth(const struct disk_chain *chain);
/* Whether the top layer holds anything. If not, sealing it would add nothing. */
bool disk_chain_changed(const struct disk_chain *chain);

/* Offsets and total lengths are multiples of DISK_BLOCK_SIZE within the disk, or the call fails
 * with ERROR_INVALID. `count` is at most IOV_MAX. */
bool disk_chain_read(struct disk_chain *chain, const struct iovec *parts, size_t count,
                     uint64_t offset, struct error *err);
bool disk_chain_write(struct disk_chain *chain, const struct iovec *parts, size_t count,
                      uint64_t offset, struct error *err);
/* The range reads as zeros from now on, and takes no space in the top layer. */
bool disk_chain_discard(struct disk_chain *chain, uint64_t offset, uint64_t length,
                        struct error *err);

/* Turns the top layer's file into a sealed layer, and goes on with the empty file `new_top`. The
 * sealed file's content is on disk when this returns true; its name is the caller's to sync. On
 * failure the chain is unchanged. */
bool disk_chain_seal(struct disk_chain *chain, int new_top, struct error *err);
/* Puts `merged`, which disk_layer_merge made of them, in place of `count` sealed layers from
 * `first`. On failure the chain is unchanged. */
bool disk_chain_replace(struct disk_chain *chain, size_t first, size_t count, int merged,
                        struct error *err);
