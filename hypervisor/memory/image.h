/* Guest RAM as a chain of layers. A layer is a file of whole pages that is written once. The image
 * says in which layer, and where in it, each run of pages was last saved; every other page is zero.
 * Nothing here needs KVM. */
#pragma once

#include "hypervisor/memory/guest.h"

enum {
    IMAGE_LAYERS_MAX = 16,
    /* Each is a mapping in a restored process, with one more for the gap after it. */
    IMAGE_EXTENTS_MAX = 8192,
};

/* Snapshots store these as they are. */
struct image_extent {
    uint32_t page, count;
    uint32_t layer; /* an index into the image's layers */
    uint32_t layer_page;
};

struct image_layer {
    uint64_t id;
    uint64_t pages;
};

/* Zeroed, it is the image of RAM that is all zero. */
struct memory_image {
    struct image_layer layers[IMAGE_LAYERS_MAX];
    size_t layer_count;
    struct image_extent *extents; /* on the heap, by ascending page */
    size_t extent_count;
};

/* Checks the image and maps it copy-on-write over new RAM, so that every process that does so
 * shares the pages that it does not write. `fds` has a file for each layer, and may be closed. */
bool memory_image_map(const struct memory_image *image, const int *fds, struct guest_memory *memory,
                      struct error *err);

/* Has the next save write again whatever the image takes from this layer. */
void memory_image_abandon(const struct memory_image *image, size_t layer,
                          struct guest_memory *memory);

/* Writes the dirty pages to the empty file `fd`, which becomes layer `id`, and clears their marks.
 * Layers that are mostly overwritten, and the smallest of a chain that is full, are written into it
 * too and leave the image. On failure the image and the marks stay valid for a later save. Nothing
 * may touch the RAM meanwhile. Does not sync. */
bool memory_image_save(struct memory_image *image, struct guest_memory *memory, uint64_t id, int fd,
                       struct error *err);
