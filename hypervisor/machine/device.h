/* What the machine asks of a memory-mapped device. Nothing here needs KVM.
 *
 * `read` and `write` come from vCPU threads, several at once; the device does its own locking. All
 * else comes from the thread of the event loop (loop_base), which is also where the device does its
 * work. A device starts paused. It lives in a jail: it can use the descriptors that it was given,
 * and can open no file and connect to nothing. */
#pragma once

#include "hypervisor/memory/guest.h"

enum {
    DEVICE_WINDOW_SIZE = 4096,
    DEVICE_DOORBELLS_MAX = 4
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

/* A 32-bit write of `value` at `offset` signals the eventfd and does not reach `write`. */
struct device_doorbell {
    uint32_t offset, value;
    int fd;
};

/* A device embeds this. */
struct device {
    const struct device_ops *ops;
    struct device_doorbell doorbells[DEVICE_DOORBELLS_MAX];
    size_t doorbell_count;
};

struct device_ops {
    /* `offset` is below DEVICE_WINDOW_SIZE and `size` is from 1 to 8. `data` starts zeroed. */
    void (*read)(struct device *device, uint32_t offset, void *data, uint32_t size);
    void (*write)(struct device *device, uint32_t offset, const void *data, uint32_t size);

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
