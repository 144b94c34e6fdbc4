/* A disk as a chain of layers: sealed ones, which never change and can be shared, under one top
 * layer that takes the writes. A read costs the same at any depth. See layer.h for the format.
 *
 * It deals in descriptors and knows no paths. It syncs nothing, and checks each layer's index but
 * not its data: whoever stores a layer syncs and checksums the file. All calls block, and none may
 * overlap another on the same disk. */
#pragma once

#include <sys/uio.h>

#include "common/base/error.h"

#define DISK_BLOCK_SIZE ((uint64_t)4096)
#define DISK_SIZE_MAX (1024 * GIB)

enum {
    /* The most layers that can be opened or merged at once. */
    DISK_DEPTH_MAX = 1024,
    /* Sealing never takes the number of sealed layers that are held open beyond this. */
    DISK_OPEN_LAYERS_MAX = 128,
};

struct disk;

/* `sealed` is oldest first, and may be empty. `top` is an empty file, open for reading and writing.
 * A `size` of zero means that of the layers. Takes the descriptors, even when it fails.
 * ERROR_CORRUPT says what is wrong with a layer. */
struct disk *disk_open(uint64_t size, const int *sealed, size_t count, int top, struct error *err);
/* Takes NULL. */
void disk_close(struct disk *disk);

uint64_t disk_size(const struct disk *disk);
/* Whether the top layer holds anything. If not, sealing it would add nothing. */
bool disk_changed(const struct disk *disk);

/* Offsets and total lengths are multiples of DISK_BLOCK_SIZE within the disk, or the call fails
 * with ERROR_INVALID. `count` is at most IOV_MAX. */
bool disk_read(struct disk *disk, const struct iovec *parts, size_t count, uint64_t offset,
               struct error *err);
bool disk_write(struct disk *disk, const struct iovec *parts, size_t count, uint64_t offset,
                struct error *err);
/* The range reads as zeros from now on, and takes no space in the top layer. */
bool disk_discard(struct disk *disk, uint64_t offset, uint64_t length, struct error *err);

/* Turns the top layer's file into a sealed layer, and goes on with the empty file `new_top`, which
 * it takes even when it fails. On failure the disk is unchanged. Sealed layers that later ones have
 * wholly overwritten are closed. */
bool disk_seal(struct disk *disk, int new_top, struct error *err);

/* Reads a sealed layer through `fd` from now on, and closes the descriptor that wrote it. Takes
 * `fd`. A file that is no such layer is ignored. */
void disk_reopen(struct disk *disk, int fd);

/* These two borrow their descriptors, and make the empty file `out` a sealed layer. */

/* One that stands for `count` neighbouring layers, oldest first. `size` is as for disk_open. */
bool disk_merge(uint64_t size, const int *layers, size_t count, int out, struct error *err);
/* One that holds a raw image, such as mkfs makes, without its holes and blocks of zeros. */
bool disk_import(int raw, int out, struct error *err);
