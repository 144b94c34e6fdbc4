#include "vswitch/usermode/packet.h"

#include <criterion/criterion.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/net/guest.h"

struct __attribute__((packed)) sample {
    struct virtio_net_hdr header;
    struct ether_header link;
    struct iphdr ip;
    struct tcphdr tcp;
    uint8_t data[33];
};

static struct sample syn_to(uint32_t address, uint16_t port)
{
    return (struct sample){
        .link.ether_type = htons(ETHERTYPE_IP),
        .ip = {.version = 4,
               .ihl = 5,
               .protocol = IPPROTO_TCP,
               .saddr = htonl(GUEST_ADDRESS),
               .daddr = htonl(address)},
        .tcp = {.th_dport = htons(port), .th_flags = TH_SYN},
    };
}

static enum packet_kind kind_of(struct sample sample, struct flow_key *key)
{
    return packet_prepare((uint8_t *)&sample, sizeof(sample), sizeof(sample.header), key);
}

Test(packet, only_whole_packets_from_the_guests_address_open_a_destination)
{
    const struct sample usual = syn_to(0xcb00710a, 443);
    struct flow_key key;
    cr_assert_eq(kind_of(usual, &key), PACKET_OPENS_TCP);
    cr_assert(key.remote == usual.ip.daddr && key.remote_port == htons(443));
    cr_assert_eq(kind_of(syn_to(GUEST_GATEWAY, 53), &key), PACKET_OPENS_TCP);
    cr_assert_eq(kind_of(syn_to(GUEST_GATEWAY, 22), &key), PACKET_PLAIN);
    cr_assert_eq(kind_of(syn_to(INADDR_LOOPBACK, 53), &key), PACKET_PLAIN);

    struct sample unwanted[] = {usual, usual, usual, usual, usual};
    unwanted[0].ip.saddr++;
    unwanted[1].ip.frag_off = htons(IP_MF);
    unwanted[2].ip.ihl = 6;
    unwanted[3].ip.protocol = IPPROTO_ICMP;
    unwanted[4].link.ether_type = htons(ETHERTYPE_IPV6);
    for (size_t i = 0; i < ARRAY_SIZE(unwanted); i++)
        cr_assert_eq(kind_of(unwanted[i], &key), PACKET_UNWANTED, "case %zu", i);
}

Test(packet, a_finished_checksum_makes_the_segment_sum_to_ones)
{
    srandom(1);
    for (int round = 0; round < 500; round++) {
        struct sample sample = syn_to(0xcb00710a, 80);
        sample.header = (struct virtio_net_hdr){
            .flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
            .csum_start = sizeof(sample.link) + sizeof(sample.ip),
            .csum_offset = offsetof(struct tcphdr, check),
        };
        for (size_t i = 0; i < sizeof(sample.data); i++)
            sample.data[i] = (uint8_t)random();
        uint8_t *bytes = (uint8_t *)&sample;
        size_t size = sizeof(sample) - (size_t)random() % sizeof(sample.data);
        cr_assert_eq(packet_prepare(bytes, size, sizeof(sample.header), &(struct flow_key){0}),
                     PACKET_OPENS_TCP);
        uint32_t sum = 0;
        for (size_t at = offsetof(struct sample, tcp); at < size; at++)
            sum += (uint32_t)bytes[at] << (at % 2 ? 0 : 8);
        cr_assert_eq(sum % UINT16_MAX, 0);
    }
}

Test(packet, damaged_frames_are_read_within_their_bounds)
{
    srandom(2);
    for (int round = 0; round < 20000; round++) {
        struct sample sample = syn_to(0xcb00710a, 80);
        sample.header.flags = (uint8_t)(round % 2);
        sample.header.csum_start = sizeof(sample.link) + sizeof(sample.ip);
        sample.header.csum_offset = offsetof(struct tcphdr, check);
        ((uint8_t *)&sample)[(size_t)random() % sizeof(sample)] = (uint8_t)random();
        size_t size = 1 + (size_t)random() % sizeof(sample);
        auto_free uint8_t *bytes = xmemdup(&sample, size);
        struct flow_key key;
        if (packet_prepare(bytes, size, sizeof(sample.header), &key) >= PACKET_OPENS_TCP)
            cr_assert(size > offsetof(struct sample, tcp) && key.remote == sample.ip.daddr);
    }
}
