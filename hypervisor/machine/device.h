/* What the machine asks of a memory-mapped device. Nothing here needs KVM.
 *
 * `read` and `write` come from vCPU threads, several at once; the device does its own locking. All
 * else comes from the thread of the event loop (loop_base), which is also where the device does its
 * work. A device starts paused. It lives in a jail: it can use the descriptors that it was given,
 * and can open no file and connect to nothing. */
#pragma once

#include "hypervisor/memory/guest.h"

enum {
    DEVICE_WINDOW_SIZE = 4096
};

/* What the machine lends a device. It is copied. */
struct device_wiring {
    struct guest_memory *memory;
    /* Gives one edge on the device's line, which has reached the interrupt controller when this
     * returns. Safe on any thread. */
    void (*interrupt)(void *context, uint32_t line);
    void *context;
    uint32_t line;
};

/* The two 32-bit writes of a busy driver, which need not reach `write`. */
struct device_shortcuts {
    /* Any write at this offset may signal the eventfd instead. */
    uint32_t doorbell_offset;
    int doorbell;
    /* A write of this value at this offset may be dropped. */
    uint32_t receipt_offset, receipt;
};

/* A device embeds this. */
struct device {
    const struct device_ops *ops;
};

struct device_ops {
    /* `offset` is below DEVICE_WINDOW_SIZE and `size` is from 1 to 8. `data` starts zeroed. */
    void (*read)(struct device *device, uint32_t offset, void *data, uint32_t size);
    void (*write)(struct device *device, uint32_t offset, const void *data, uint32_t size);
    /* For a new device; NULL if its reads have effects. From now on it keeps in `window`, a zeroed
     * page that outlives it, what `read` would give. The guest may read that but not write it. */
    struct device_shortcuts (*expose)(struct device *device, void *window);

    /* Called while no vCPU runs. From the return of `pause` until `resume`, the device touches
     * neither guest memory nor its disk and raises no interrupt. `resume` looks at every queue,
     * since a doorbell that rang before a snapshot does not ring in its copies. */
    void (*pause)(struct device *device);
    void (*resume)(struct device *device);

    /* The state of a paused device, on the heap. Saving changes nothing: the device may go on. */
    uint8_t *(*save)(struct device *device, size_t *size);
    /* Gives a saved state to a new device, before its first `resume`. RAM is already restored. */
    bool (*restore)(struct device *device, const uint8_t *state, size_t size, struct error *err);

    void (*free)(struct device *device);
};
