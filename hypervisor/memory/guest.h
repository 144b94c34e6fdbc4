/* Guest RAM, and the one door through which an address that the guest chose becomes a pointer.
 * Nothing here needs KVM. Every call but new, free, layered and discard is safe on any thread. */
#pragma once

#include "common/base/error.h"

#define GUEST_PAGE_SIZE ((uint64_t)4096)
/* RAM starts at address 0. What does not fit below the hole for devices goes on at 4 GiB. */
#define GUEST_HOLE_START (3 * GIB)
#define GUEST_HOLE_END (4 * GIB)

enum {
    /* Each can split a mapping in three, and Linux allows a process 65,530. */
    GUEST_REMAPS_MAX = 16384
};

enum guest_access {
    GUEST_READ,
    GUEST_WRITE
};

/* Devices use the functions below, never the fields. */
struct guest_memory {
    uint8_t *host; /* all of RAM, without the hole */
    uint64_t size;
    uint64_t *dirty;   /* a bit for each page that may have changed since the last snapshot */
    uint64_t *layered; /* and for each that a snapshot's layer may hold, or be mapped at */
    uint32_t remaps;
};

/* Zeroed RAM. `size` is a multiple of 1 MiB. NULL on failure. */
struct guest_memory *guest_memory_new(uint64_t size, struct error *err);
/* Takes NULL. */
void guest_memory_free(struct guest_memory *memory);

/* A pointer to `length` bytes at `address`, or NULL unless all of them are in one run of RAM. The
 * guest can change them at any time: read a value once, then check it.
 *
 * GUEST_WRITE marks the pages for the next snapshot. A snapshot clears the marks, so a pointer for
 * writing must not be used after the device has been paused: ask again. */
void *guest_memory_at(struct guest_memory *memory, uint64_t address, uint64_t length,
                      enum guest_access access);
/* Marks bytes that were written through a pointer which was asked for with GUEST_READ. For large
 * buffers of which only a part gets filled, and for pointers that are kept. */
void guest_memory_written(struct guest_memory *memory, const void *pointer, uint64_t length);

/* Notes that a layer of a snapshot holds these pages. */
void guest_memory_layered(struct guest_memory *memory, uint64_t page, uint64_t count);
/* Gives the host the whole pages within a range that guest_memory_at gave. They then read as zeros
 * or, after GUEST_REMAPS_MAX discards of layered pages, perhaps as they were restored. Either way
 * the next snapshot has what the guest sees. The guest may be running. */
void guest_memory_discard(struct guest_memory *memory, const void *pointer, uint64_t length);

/* The first address above RAM and the hole. */
uint64_t guest_memory_end(const struct guest_memory *memory);
