#include "vswitch/host/frame.h"

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <string.h>

#include "common/base/cleanup.h"
#include "common/net/guest.h"

enum {
    DISCARD_PORT = 9
};

int frame_socket(unsigned ifindex)
{
    const struct sockaddr_ll address = {
        .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_IP), .sll_ifindex = (int)ifindex};
    auto_close int fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (ifindex && bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0))
        return -1;
    return take_fd(&fd);
}

static uint16_t checksum(const void *data, size_t size)
{
    const uint8_t *bytes = data;
    uint32_t sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += i % 2 ? bytes[i] : (uint32_t)bytes[i] << 8;
    sum = (sum & 0xffff) + (sum >> 16);
    return htons((uint16_t) ~(sum + (sum >> 16)));
}

static bool send_packet(int fd, unsigned ifindex, const uint8_t *mac, struct iphdr ip,
                        const void *body, size_t size)
{
    ip.version = 4;
    ip.ihl = sizeof(ip) / 4;
    ip.tot_len = htons((uint16_t)(sizeof(ip) + size));
    ip.ttl = FRAME_TTL;
    ip.check = checksum(&ip, sizeof(ip));
    struct sockaddr_ll to = {.sll_family = AF_PACKET,
                             .sll_protocol = htons(ETH_P_IP),
                             .sll_ifindex = (int)ifindex,
                             .sll_halen = ETH_ALEN};
    memcpy(to.sll_addr, mac, ETH_ALEN);
    struct iovec parts[] = {{&ip, sizeof(ip)}, {(void *)body, size}};
    const struct msghdr message = {
        .msg_name = &to, .msg_namelen = sizeof(to), .msg_iov = parts, .msg_iovlen = 2};
    return sendmsg(fd, &message, 0) >= 0;
}

void frame_reset_guest(const struct port_state *port, const struct flow_key *key,
                       const struct flow *flow)
{
    /* Kept open, since closing a packet socket takes milliseconds. */
    static int fd = -1;
    if (fd < 0)
        fd = frame_socket(0);
    struct {
        __be32 source, destination, protocol_and_length;
        struct tcphdr tcp;
    } segment = {key->remote, htonl(GUEST_ADDRESS), htonl(IPPROTO_TCP << 16 | sizeof(segment.tcp)),
                 .tcp = {.source = key->remote_port,
                         .dest = key->local_port,
                         .seq = flow->expected,
                         .doff = sizeof(segment.tcp) / 4,
                         .rst = 1}};
    segment.tcp.check = checksum(&segment, sizeof(segment));
    const struct iphdr ip = {
        .protocol = IPPROTO_TCP, .saddr = segment.source, .daddr = segment.destination};
    if (fd >= 0)
        send_packet(fd, port->ifindex, port->mac, ip, &segment.tcp, sizeof(segment.tcp));
}

bool frame_send_probe(int fd, unsigned ifindex, __be32 from, __be32 to)
{
    static const uint8_t mac[] = {GATEWAY_MAC_BYTES};
    const struct udphdr udp = {
        .source = htons(DISCARD_PORT), .dest = htons(DISCARD_PORT), .len = htons(sizeof(udp))};
    const struct iphdr ip = {.protocol = IPPROTO_UDP, .saddr = from, .daddr = to};
    return send_packet(fd, ifindex, mac, ip, &udp, sizeof(udp));
}
