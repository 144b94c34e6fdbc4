/* The virtio-mmio transport, as a device's code sees it. A device embeds struct virtio_device first
 * and fills in one struct virtio_type. */
#pragma once

#include <pthread.h>

#include "common/loop/loop.h"
#include "hypervisor/machine/device.h"
#include "hypervisor/virtio/queue.h"
#include "proto/virtio.pb-c.h"

#define VIRTIO_FEATURE(bit) ((uint64_t)1 << (bit))

enum {
    VIRTIO_QUEUES_MAX = 3,
    /* The most requests that one queue gets served before the loop has a turn. */
    VIRTIO_TURN_REQUESTS = 64,
    /* Linux fills each receive queue with buffers, so a longer one costs the guest memory. */
    VIRTIO_QUEUE_SIZE = 256,
    /* The registers and the longest config. */
    VIRTIO_WINDOW_USED = 512,
};

struct virtio_device;

/* All run on the loop's thread. Those that a device has no use for are NULL. */
struct virtio_type {
    const char *name;
    uint32_t id;
    uint32_t queue_count;
    uint32_t queue_size; /* 0 is VIRTIO_QUEUE_SIZE */
    uint64_t features;

    /* For a device whose one queue holds requests: answers one, and returns the bytes written. */
    size_t (*answer)(struct virtio_device *device, struct virtq_chain *chain);
    /* For others: does a bounded amount of work, and returns true if more may be left. */
    bool (*serve)(struct virtio_device *device);

    /* The driver is ready, with its features settled. Also after a restore. */
    void (*start)(struct virtio_device *device);
    /* The driver has reset the device, or broken it. */
    void (*stop)(struct virtio_device *device);

    /* What `save` adds must come from malloc, as the message is released with message_free. */
    void (*save)(struct virtio_device *device, Cube__VirtioState *state);
    bool (*restore)(struct virtio_device *device, const Cube__VirtioState *state,
                    struct error *err);
    void (*release)(struct virtio_device *device);
};

/* What a reset clears. */
struct virtio_registers {
    uint32_t status;
    uint64_t driver_features;
    uint32_t device_features_select, driver_features_select, queue_select;
};

struct virtio_device {
    struct device device;
    const struct virtio_type *type;
    struct device_wiring wiring;
    const void *config; /* constant */
    size_t config_size;

    /* Guards the four fields below it, and is held while the device works. */
    pthread_mutex_t lock;
    struct virtio_registers registers;
    struct virtq queues[VIRTIO_QUEUES_MAX];
    bool paused;
    bool was_reset;
    /* What the driver reads: at first `own_window`. Its words are atomic, and need no lock to be
     * read. The interrupt status is kept only here, and needs none to be changed either. */
    uint32_t *window;
    uint32_t own_window[VIRTIO_WINDOW_USED / sizeof(uint32_t)];

    bool started, fault_logged;
    int doorbell;
    struct event *doorbell_event;
};

/* Finishes a device that came from xnew and has its config set. Frees it on failure. */
struct device *virtio_device_init(struct virtio_device *device, const struct virtio_type *type,
                                  const struct device_wiring *wiring, struct error *err);

/* Lets the device work, unless it is paused or has no driver; it gets another chance when that
 * changes. For the callbacks of its host-side events. */
void virtio_device_run(struct virtio_device *device);

static inline bool virtio_device_has(const struct virtio_device *device, unsigned feature)
{
    return device->registers.driver_features & VIRTIO_FEATURE(feature);
}
