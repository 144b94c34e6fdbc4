/* A guest's virtio driver, written from the specification, for testing devices without KVM. */
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>

#include "hypervisor/virtio/devices.h"

enum {
    DRIVER_QUEUES = 3,
    DRIVER_QUEUE_SIZE = 64
};

#define DRIVER_RAM (16 * MIB)
/* The rings lie below this address, and tests put buffers above it. */
#define DRIVER_BUFFERS MIB
#define FEATURE(bit) ((uint64_t)1 << (bit))

struct driver_queue {
    struct vring ring;
    uint16_t next_descriptor, announced, seen_used;
};

struct driver {
    struct device_wiring wiring;
    struct device *device;
    struct driver_queue queues[DRIVER_QUEUES];
    unsigned interrupts;
};

struct driver_part {
    uint64_t address;
    uint32_t length;
    bool writable;
};

void driver_init(struct driver *driver);
void driver_release(struct driver *driver);
/* Takes a new device, resumes it and sets it up, with event indexes on. */
void driver_start(struct driver *driver, struct device *device, uint64_t features);
/* Resets the device and sets it up again. */
void driver_restart(struct driver *driver, uint64_t features);
/* Saves the device, frees it, and goes on with `copy` restored from it. */
void driver_move_to(struct driver *driver, struct device *copy);

uint32_t driver_read(struct driver *driver, uint32_t offset);
void driver_write(struct driver *driver, uint32_t offset, uint32_t value);
void *driver_ram(struct driver *driver, uint64_t address);

/* Makes a request available, without announcing it. Returns its head. */
uint16_t driver_add(struct driver *driver, unsigned queue, const struct driver_part *parts,
                    size_t count);
/* Announces new requests if the device has asked for that, and lets the loop run. */
void driver_kick(struct driver *driver, unsigned queue);
/* Takes the next finished request, if there is one; if not, asks for an interrupt. */
bool driver_take(struct driver *driver, unsigned queue, struct vring_used_elem *used);
/* Runs the loop until nothing is ready. */
void driver_settle(void);
