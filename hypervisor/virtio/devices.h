/* Virtio 1.2 devices on the MMIO transport. Each call makes a paused device, or returns NULL.
 *
 * Devices finish each request before they return to the event loop, so a snapshot never meets one
 * in flight. A driver that breaks the protocol stops its device, which then reports NEEDS_RESET. */
#pragma once

#include "hypervisor/disk/disk.h"
#include "hypervisor/machine/device.h"

enum {
    VIRTIO_GUEST_CID = 3,
    VIRTIO_MAC_SIZE = 6,
    /* Further ones are closed at once. It is above what the agent serves, so that a sandbox's
     * visitors cannot shut out its owner or the nodelet here. */
    VIRTIO_VSOCK_CONNECTIONS_MAX = 4352,
};

/* Blocks are 4 KiB, so a file system on it needs blocks of that size. Borrows the disk. */
struct device *virtio_blk_new(const struct device_wiring *wiring, struct disk *disk,
                              struct error *err);
/* Announces memory that the caller has mapped read-only. Linux wants both numbers to be multiples
 * of 2 MiB, and the range to share no 128 MiB section with RAM. */
struct device *virtio_pmem_new(const struct device_wiring *wiring, uint64_t guest_start,
                               uint64_t size, struct error *err);
struct device *virtio_rng_new(const struct device_wiring *wiring, struct error *err);
/* Gives the host back the pages that the guest reports as free. */
struct device *virtio_balloon_new(const struct device_wiring *wiring, struct error *err);
/* Takes a listening unix stream socket, and joins each connection to the agent's port in the guest;
 * it is closed if the guest refuses. Connections that the guest starts are refused. A restored
 * device resets those that were open, and a saved one keeps them. */
struct device *virtio_vsock_new(const struct device_wiring *wiring, int listener,
                                struct error *err);
/* Takes a tap opened with IFF_TAP | IFF_NO_PI | IFF_VNET_HDR, or -1 to drop every frame. */
struct device *virtio_net_new(const struct device_wiring *wiring, int tap,
                              const uint8_t mac[VIRTIO_MAC_SIZE], struct error *err);
