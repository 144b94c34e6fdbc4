/* Which of a guest's frames the user-mode stack may see: ARP, and whole TCP and UDP packets over
 * IPv4 from the guest's own address. */
#pragma once

#include <linux/virtio_net.h>
#include <stddef.h>
#include <stdint.h>

#include "vswitch/bpf/layout.h"

enum {
    PACKET_SIZE_MAX = sizeof(struct virtio_net_hdr_v1) + 18 + 65535
};

enum packet_kind {
    PACKET_UNWANTED,
    PACKET_PLAIN, /* ARP, or TCP that opens nothing */
    PACKET_OPENS_TCP,
    PACKET_UDP,
};

/* `data` is a virtio header of `header_size` bytes and a frame. Finishes a checksum that the guest
 * left to its device. For the last two kinds `key` gets the protocol and the destination. */
enum packet_kind packet_prepare(uint8_t *data, size_t size, size_t header_size,
                                struct flow_key *key);
