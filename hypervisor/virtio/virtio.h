/* Virtio 1.2 devices on the MMIO transport. Nothing here calls KVM.
 *
 * Devices do their work on the process's event loop, and finish each request before they return to
 * it, so a snapshot never meets one in flight. Every call is for the loop's thread, except
 * virtio_mmio_read and virtio_mmio_write, which vCPU threads make.
 *
 * A driver that breaks the protocol stops its device, which then reports NEEDS_RESET. */
#pragma once

#include "common/base/error.h"
#include "proto/virtio.pb-c.h"

enum {
    VIRTIO_MMIO_WINDOW = 0x1000,
    /* Where in the window a driver announces work. */
    VIRTIO_NOTIFY_OFFSET = 0x50,
    VIRTIO_GUEST_CID = 3,
    VIRTIO_MAC_SIZE = 6,
};

/* What a device needs of its machine. Copied. */
struct virtio_machine {
    void *memory;
    /* The host address of `size` bytes of guest RAM, or NULL unless all of them are RAM. With
     * `write`, their pages count as dirty. Devices keep no result from one turn of the loop to the
     * next. */
    void *(*map)(void *memory, uint64_t address, uint64_t size, bool write);
    /* The same for read-only memory that is not RAM (pmem), or NULL. A guest that sends a file from
     * a DAX mount hands such addresses to a device. */
    const void *(*map_rom)(void *memory, uint64_t address, uint64_t size);
};

struct virtio_device;
struct disk_chain;

/* Each makes a paused device, or returns NULL. */

/* Blocks are 4 KiB, so a file system on it needs blocks of that size. Borrows the chain. */
struct virtio_device *virtio_block_new(const struct virtio_machine *machine,
                                       struct disk_chain *chain, struct error *err);
/* Announces memory that the caller has mapped read-only. Linux wants both numbers to be multiples
 * of 2 MiB, and the range to share no 128 MiB section with RAM. */
struct virtio_device *virtio_pmem_new(const struct virtio_machine *machine, uint64_t address,
                                      uint64_t size, struct error *err);
struct virtio_device *virtio_rng_new(const struct virtio_machine *machine, struct error *err);
/* Takes a listening unix stream socket. A client writes "CONNECT PORT\n", reads "OK NUMBER\n", and
 * then talks to that port of the guest; it is disconnected if nothing listens there. Connections
 * that the guest starts are refused. */
struct virtio_device *virtio_vsock_new(const struct virtio_machine *machine, int listener,
                                       struct error *err);
/* Drops every frame until it has a tap. */
struct virtio_device *virtio_net_new(const struct virtio_machine *machine,
                                     const uint8_t mac[VIRTIO_MAC_SIZE], struct error *err);
/* Takes a tap opened with IFF_TAP | IFF_NO_PI | IFF_VNET_HDR, in place of any earlier one. */
bool virtio_net_attach(struct virtio_device *device, int tap, struct error *err);

void virtio_free(struct virtio_device *device);

/* An eventfd that the device signals for each interrupt: give it to KVM_IRQFD. The line is edge
 * triggered, and devices may share one. */
int virtio_interrupt_fd(const struct virtio_device *device);
/* An eventfd that makes the device look at its queues: give it to KVM_IOEVENTFD, for any 4-byte
 * write at VIRTIO_NOTIFY_OFFSET. That only saves an exit; virtio_mmio_write signals it too. */
int virtio_notify_fd(const struct virtio_device *device);

/* An access of `size` bytes, at most 8, at `offset` in the device's window. */
void virtio_mmio_read(struct virtio_device *device, uint64_t offset, void *data, size_t size);
void virtio_mmio_write(struct virtio_device *device, uint64_t offset, const void *data,
                       size_t size);

/* A paused device touches no guest memory and raises no interrupt. Host connections stay open. */
void virtio_pause(struct virtio_device *device);
/* Serves whatever the queues hold, announced or not, and repeats an interrupt that the guest has
 * not acknowledged. After a restore, call it once the interrupt controllers have their state. */
void virtio_resume(struct virtio_device *device);

/* The state of a paused device whose vCPUs are stopped. Release it with message_free. */
Cube__VirtioState *virtio_save(struct virtio_device *device);
/* Loads a new device of the same kind. ERROR_CORRUPT if the state does not fit it. */
bool virtio_restore(struct virtio_device *device, const Cube__VirtioState *state,
                    struct error *err);
