#include "vswitch/usermode/packet.h"

#include <linux/if_ether.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <string.h>

#include "common/net/boundary.h"
#include "common/net/guest.h"
#include "vswitch/dns/message.h"
#include "vswitch/wire/reader.h"

enum {
    PLAIN_IPV4 = 0x45, /* version 4, no options */
    PORTS_TO_TCP_FLAGS = 9,
};

/* The guest has left the sum of the pseudo-header in the checksum's place. */
static bool finish_checksum(uint8_t *frame, size_t size, const struct virtio_net_hdr *header)
{
    size_t place = (size_t)header->csum_start + header->csum_offset;
    if (header->csum_start != ETH_HLEN + sizeof(struct ip) || place + 2 > size ||
        (header->csum_offset != offsetof(struct tcphdr, check) && header->csum_offset != 6))
        return false;
    uint64_t sum = 0;
    size_t at = header->csum_start;
    for (; at + 1 < size; at += 2)
        sum += (uint32_t)(frame[at] << 8 | frame[at + 1]);
    if (at < size)
        sum += (uint32_t)frame[at] << 8;
    while (sum > UINT16_MAX)
        sum = (sum & UINT16_MAX) + (sum >> 16);
    uint16_t checksum = htons((uint16_t)~sum ?: UINT16_MAX);
    memcpy(frame + place, &checksum, sizeof(checksum));
    return true;
}

static enum packet_kind classify(struct reader frame, struct flow_key *key)
{
    reader_take(&frame, 2 * (size_t)ETH_ALEN);
    uint32_t type = reader_number(&frame, 2);
    if (type == ETH_P_ARP)
        return PACKET_PLAIN;
    uint32_t version = reader_number(&frame, 1);
    reader_take(&frame, 5);
    uint32_t fragment = reader_number(&frame, 2) & (IP_MF | IP_OFFMASK);
    reader_take(&frame, 1);
    uint32_t protocol = reader_number(&frame, 1);
    reader_take(&frame, 2);
    uint32_t source = reader_number(&frame, 4), target = reader_number(&frame, 4);
    reader_take(&frame, 2);
    uint32_t port = reader_number(&frame, 2);
    if (protocol == IPPROTO_TCP)
        reader_take(&frame, PORTS_TO_TCP_FLAGS);
    uint32_t flags = reader_number(&frame, 1);
    if (frame.failed || type != ETH_P_IP || version != PLAIN_IPV4 || fragment ||
        source != GUEST_ADDRESS || (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP))
        return PACKET_UNWANTED;

    /* With nothing bound for it, such a connection is refused. */
    bool reachable =
        port != 0 && (target == GUEST_GATEWAY ? port == DNS_PORT
                                              : !boundary_reserved((struct range){target, 32}));
    *key = (struct flow_key){
        .remote = htonl(target), .remote_port = htons((uint16_t)port), .protocol = protocol};
    if (protocol == IPPROTO_UDP)
        return reachable ? PACKET_UDP : PACKET_UNWANTED;
    return reachable && flags & TH_SYN ? PACKET_OPENS_TCP : PACKET_PLAIN;
}

enum packet_kind packet_prepare(uint8_t *data, size_t size, size_t header_size,
                                struct flow_key *key)
{
    struct virtio_net_hdr header;
    if (size < header_size)
        return PACKET_UNWANTED;
    memcpy(&header, data, sizeof(header));
    uint8_t *frame = data + header_size;
    size -= header_size;
    /* libslirp takes a long TCP segment as it is, but datagrams would have to be parted. */
    unsigned parting = header.gso_type & ~VIRTIO_NET_HDR_GSO_ECN;
    if ((parting != VIRTIO_NET_HDR_GSO_NONE && parting != VIRTIO_NET_HDR_GSO_TCPV4) ||
        (header.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM && !finish_checksum(frame, size, &header)))
        return PACKET_UNWANTED;
    return classify((struct reader){.data = frame, .size = size}, key);
}
