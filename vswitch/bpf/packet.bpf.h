/* Reading, rewriting and answering packets. Headers are copied out, so that no decision rests on
 * bytes that a later helper may move. */
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/pkt_cls.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "common/net/guest.h"
#include "vswitch/bpf/maps.bpf.h"

#define IP_AT ETH_HLEN
#define TRANSPORT_AT (IP_AT + sizeof(struct iphdr))
#define IP_FIELD(name) (IP_AT + __builtin_offsetof(struct iphdr, name))

#define IP_MORE_FRAGMENTS 0x2000
#define IP_FRAGMENT_OFFSET 0x1fff

enum {
    ICMP_ECHO_REPLY = 0,
    ICMP_UNREACHABLE = 3,
    ICMP_ECHO = 8,
    ICMP_EXPIRED = 11,
    ICMP_CODE_PORT = 3,
    ICMP_CODE_PROHIBITED = 13,
};

struct icmp {
    __u8 type, code;
    __sum16 check;
    __be16 id, sequence;
};

/* The first eight bytes of any transport header, which is all that an ICMP error quotes. */
union transport_start {
    struct udphdr ports;
    struct icmp icmp;
};

struct packet {
    struct iphdr ip;
    union {
        union transport_start start;
        struct tcphdr tcp;
    };
    __u32 payload;
};

/* IP options are refused: a source route would name a destination that nothing checks. */
static __always_inline bool packet_read_ip(struct __sk_buff *skb, struct packet *packet)
{
    return skb->protocol == bpf_htons(ETH_P_IP) && !skb->vlan_present &&
           !bpf_skb_load_bytes(skb, IP_AT, &packet->ip, sizeof(packet->ip)) &&
           packet->ip.version == 4 && packet->ip.ihl == sizeof(packet->ip) / 4;
}

static __always_inline bool packet_read_transport(struct __sk_buff *skb, struct packet *packet)
{
    __u32 header = sizeof(packet->start);
    if (packet->ip.protocol == IPPROTO_TCP) {
        if (bpf_skb_load_bytes(skb, TRANSPORT_AT, &packet->tcp, sizeof(packet->tcp)))
            return false;
        header = packet->tcp.doff * 4;
    } else if (bpf_skb_load_bytes(skb, TRANSPORT_AT, &packet->start, sizeof(packet->start))) {
        return false;
    }
    /* The kernel takes a length of zero as all that there is, so the count must too. */
    __u32 length = packet->ip.tot_len ? bpf_ntohs(packet->ip.tot_len) : skb->len - IP_AT;
    header += sizeof(packet->ip);
    packet->payload = length > header ? length - header : 0;
    return true;
}

static __always_inline bool packet_is_tcp(const struct packet *packet)
{
    return packet->ip.protocol == IPPROTO_TCP;
}

/* The helpers know whether the checksum is whole or is left to the hardware, and adjust to suit. */
static __always_inline long adjust_transport(struct __sk_buff *skb, __u8 protocol, __u32 from,
                                             __u32 to, __u64 flags)
{
    if (protocol == IPPROTO_TCP)
        return bpf_l4_csum_replace(skb, TRANSPORT_AT + __builtin_offsetof(struct tcphdr, check),
                                   from, to, flags);
    if (protocol == IPPROTO_UDP)
        return bpf_l4_csum_replace(skb, TRANSPORT_AT + __builtin_offsetof(struct udphdr, check),
                                   from, to, flags | BPF_F_MARK_MANGLED_0);
    return 0;
}

/* `protocol` is 0 for a packet with no transport header. These return 0 on success. */
static __always_inline long packet_set_address(struct __sk_buff *skb, __u8 protocol, __u32 at,
                                               __be32 from, __be32 to)
{
    return adjust_transport(skb, protocol, from, to, BPF_F_PSEUDO_HDR | sizeof(to)) ||
           bpf_l3_csum_replace(skb, IP_FIELD(check), from, to, sizeof(to)) ||
           bpf_skb_store_bytes(skb, at, &to, sizeof(to), 0);
}

static __always_inline long packet_set_ports(struct __sk_buff *skb, const struct packet *packet,
                                             __be16 source, __be16 destination)
{
    const __be16 both[] = {source, destination};
    __u8 protocol = packet->ip.protocol;
    return adjust_transport(skb, protocol, packet->start.ports.source, source, sizeof(source)) ||
           adjust_transport(skb, protocol, packet->start.ports.dest, destination, sizeof(source)) ||
           bpf_skb_store_bytes(skb, TRANSPORT_AT, both, sizeof(both), 0);
}

/* `size` is a multiple of four. */
static __always_inline __sum16 checksum(void *data, __u32 size)
{
    __u32 sum = bpf_csum_diff(0, 0, data, size, 0);
    sum = (sum & 0xffff) + (sum >> 16);
    return (__sum16) ~(sum + (sum >> 16));
}

static __always_inline int packet_redirect(__u32 ifindex, __u64 flags)
{
    return bpf_map_lookup_elem(&attached, &ifindex) ? (int)bpf_redirect(ifindex, flags)
                                                    : TC_ACT_SHOT;
}

static __always_inline int packet_to_guest(struct __sk_buff *skb, const struct port_state *port)
{
    __u8 addresses[2 * ETH_ALEN] = {[ETH_ALEN] = GATEWAY_MAC_BYTES};
    __builtin_memcpy(addresses, port->mac, ETH_ALEN);
    if (bpf_skb_store_bytes(skb, 0, addresses, sizeof(addresses), 0))
        return TC_ACT_SHOT;
    return packet_redirect(port->ifindex, 0);
}

static __always_inline void packet_learn_mac(struct __sk_buff *skb, struct port_state *port)
{
    bpf_skb_load_bytes(skb, ETH_ALEN, port->mac, ETH_ALEN);
}

/* Turns the packet into an IP header and `size` bytes, from its destination back to the guest. */
static __always_inline long begin_answer(struct __sk_buff *skb, const struct packet *packet,
                                         __u8 protocol, __u32 size)
{
    struct iphdr ip = {
        .version = 4,
        .ihl = sizeof(ip) / 4,
        .tot_len = bpf_htons(sizeof(ip) + size),
        .ttl = 64,
        .protocol = protocol,
    };
    ip.saddr = packet->ip.daddr;
    ip.daddr = packet->ip.saddr;
    ip.check = checksum(&ip, sizeof(ip));
    return bpf_skb_change_tail(skb, TRANSPORT_AT + size, 0) ||
           bpf_skb_store_bytes(skb, IP_AT, &ip, sizeof(ip), 0);
}

/* RFC 9293, 3.10.7.1. */
static __always_inline long make_reset(struct __sk_buff *skb, const struct packet *packet)
{
    const struct tcphdr *cause = &packet->tcp;
    struct tcphdr tcp = {.source = cause->dest, .dest = cause->source, .doff = 5, .rst = 1};
    if (cause->ack) {
        tcp.seq = cause->ack_seq;
    } else {
        tcp.ack = 1;
        tcp.ack_seq = bpf_htonl(bpf_ntohl(cause->seq) + packet->payload + cause->syn + cause->fin);
    }
    __be32 pseudo[] = {packet->ip.daddr, packet->ip.saddr,
                       bpf_htonl(IPPROTO_TCP << 16 | sizeof(tcp))};
    __u32 pseudo_sum = bpf_csum_diff(0, 0, pseudo, sizeof(pseudo), 0);
    __u32 header_sum = bpf_csum_diff(0, 0, (void *)&tcp, sizeof(tcp), 0);
    /* All ones is zero whether or not the field is complemented, so both kinds start from it. */
    tcp.check = 0xffff;
    return begin_answer(skb, packet, IPPROTO_TCP, sizeof(tcp)) ||
           bpf_skb_store_bytes(skb, TRANSPORT_AT, &tcp, sizeof(tcp), 0) ||
           adjust_transport(skb, IPPROTO_TCP, 0, pseudo_sum, BPF_F_PSEUDO_HDR) ||
           adjust_transport(skb, IPPROTO_TCP, 0, header_sum, 0);
}

struct icmp_error {
    struct icmp icmp;
    struct iphdr ip;
    union transport_start start;
};

static __always_inline long make_prohibited(struct __sk_buff *skb, const struct packet *packet)
{
    /* gVisor tells a UDP socket of no other kind. */
    __u8 code = packet->ip.protocol == IPPROTO_UDP ? ICMP_CODE_PORT : ICMP_CODE_PROHIBITED;
    struct icmp_error error = {
        .icmp = {.type = ICMP_UNREACHABLE, .code = code},
        .ip = packet->ip,
        .start = packet->start,
    };
    error.icmp.check = checksum(&error, sizeof(error));
    return begin_answer(skb, packet, IPPROTO_ICMP, sizeof(error)) ||
           bpf_skb_store_bytes(skb, TRANSPORT_AT, &error, sizeof(error), 0);
}

/* Answers a guest's packet so that its sender fails at once. */
static __always_inline int packet_refuse(struct __sk_buff *skb, const struct packet *packet,
                                         struct port_state *port)
{
    packet_learn_mac(skb, port);
    if (packet_is_tcp(packet) ? packet->tcp.rst || make_reset(skb, packet)
                              : make_prohibited(skb, packet))
        return TC_ACT_SHOT;
    return packet_to_guest(skb, port);
}

struct arp {
    __be16 hardware, protocol;
    __u8 hardware_size, protocol_size;
    __be16 operation;
    __u8 sender_mac[ETH_ALEN];
    __be32 sender;
    __u8 target_mac[ETH_ALEN];
    __be32 target;
} __attribute__((packed));

/* The gateway is the only neighbour that a guest has. */
static __always_inline int packet_answer_arp(struct __sk_buff *skb, struct port_state *port)
{
    const __u8 gateway_mac[] = {GATEWAY_MAC_BYTES};
    const __be16 request = bpf_htons(1), reply = bpf_htons(2);
    struct arp arp;
    if (bpf_skb_load_bytes(skb, ETH_HLEN, &arp, sizeof(arp)) || arp.operation != request ||
        arp.target != bpf_htonl(GUEST_GATEWAY))
        return TC_ACT_SHOT;
    packet_learn_mac(skb, port);
    arp.operation = reply;
    arp.target = arp.sender;
    arp.sender = bpf_htonl(GUEST_GATEWAY);
    __builtin_memcpy(arp.target_mac, arp.sender_mac, ETH_ALEN);
    __builtin_memcpy(arp.sender_mac, gateway_mac, ETH_ALEN);
    if (bpf_skb_store_bytes(skb, ETH_HLEN, &arp, sizeof(arp), 0))
        return TC_ACT_SHOT;
    return packet_to_guest(skb, port);
}
