/* A split virtqueue. Every index, address and length that a driver supplies is read once and
 * checked here; devices see only host pointers into guest RAM. */
#pragma once

#include "hypervisor/memory/guest.h"
#include "hypervisor/memory/scatter.h"

enum {
    VIRTQ_SIZE_MAX = 1024
};

/* Descriptors may overlap, so RAM does not bound a chain. */
#define VIRTQ_CHAIN_BYTES_MAX (16 * MIB)
/* For a queue that only names pages. Linux reports up to 32 blocks of 4 MiB at once. */
#define VIRTQ_NAMED_BYTES_MAX (128 * MIB)

struct virtq {
    struct guest_memory *memory;
    /* The driver sets these, to anything. */
    uint32_t size;
    bool ready;
    uint64_t descriptors, available, used;
    bool event_index;
    /* The device never writes to the buffers, so they are not marked for the next snapshot. */
    bool names_pages;

    uint16_t next_available, next_used;
    uint16_t published_used;
    /* How the driver broke the protocol, or NULL. Such a queue is always empty. */
    const char *fault;
};

/* One request. It points into itself, and is good until the device returns to the loop. */
struct virtq_chain {
    uint16_t head;
    struct scatter readable, writable;
    /* A readable part lay outside RAM and is left out. An honest guest does that when it hands over
     * a page of pmem, so it fails the request and not the device. */
    bool incomplete;
    struct iovec parts[VIRTQ_SIZE_MAX];
};

/* Takes the next request. If there is none, asks the driver to announce the next. */
bool virtq_pop(struct virtq *queue, struct virtq_chain *chain);
/* Finishes a request. The driver sees that at the next virtq_publish. */
void virtq_push(struct virtq *queue, uint16_t head, size_t written);
/* Undoes the last pops and the last pushes, which must not have been published. */
void virtq_rewind(struct virtq *queue, uint16_t pops, uint16_t pushes);
/* Returns whether the driver wants an interrupt for what was pushed since the last call. */
bool virtq_publish(struct virtq *queue);

/* Records a fault. Returns false. */
bool virtq_fail(struct virtq *queue, const char *fault);
