#include "vswitch/host/gateway.h"

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/task.h"
#include "common/net/settings.h"
#include "vswitch/datapath/datapath.h"
#include "vswitch/host/firewall.h"
#include "vswitch/host/frame.h"
#include "vswitch/host/link.h"
#include "vswitch/host/netlink.h"

/* Each cluster on a host takes a /16 of this /8. No network uses it, and it never leaves the host.
 */
#define POOL_FIRST (250U << 24)

enum {
    POOL_RANGES = 256,
    /* A next hop that nobody has. With it the host keeps one neighbour, not one for each sandbox.
     */
    SLOT_NEXT_HOP = 4,
    PROBE_INTERVAL_MS = 10000,
    PROBE_WAIT_MS = 1000,
};

/* A veth pair, since every kernel that can run containers has those. Only probes use the peer. */
static struct link gateway, peer;
static int probe_socket = -1;
/* Of the /16. Root does not read it back from the maps, which the daemon can write. */
static uint32_t first_address;

static void name_links(void)
{
    text_format(gateway.name, IFNAMSIZ, "cube%s", paths_home_tag());
    text_format(peer.name, IFNAMSIZ, "cube%sp", paths_home_tag());
}

/* The range that the link has from an earlier run, or else the first that is free. */
static bool claim_range(struct netlink *netlink, uint32_t *base, struct error *err)
{
    auto_free struct local_range *locals = NULL;
    size_t count;
    if (!netlink_local_ranges(netlink, &locals, &count, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        *base = locals[i].range.first & ~SLOT_MASK;
        if (locals[i].ifindex == gateway.ifindex)
            return true;
    }
    for (uint32_t i = 0; i < POOL_RANGES; i++) {
        *base = POOL_FIRST | i << 16;
        if (netlink_add_route(netlink, gateway.ifindex, (struct range){*base, 16},
                              *base | SLOT_NEXT_HOP, err))
            return netlink_add_address(netlink, gateway.ifindex, *base | SLOT_GATEWAY, 32, err);
        if (err->code != ERROR_EXISTS)
            return false;
    }
    return error_set(err, ERROR_UNAVAILABLE, "every /16 of 250.0.0.0/8 has a route already");
}

static bool make_link(struct error *err)
{
    auto_netlink struct netlink *netlink = netlink_open(NETLINK_OWN, err);
    if (!netlink || !netlink_add_veth(netlink, gateway.name, peer.name, NETLINK_OWN, err) ||
        !netlink_find_link(netlink, gateway.name, &gateway.ifindex, err) ||
        !netlink_find_link(netlink, peer.name, &peer.ifindex, err))
        return false;
    link_silence(gateway.name);
    link_silence(peer.name);
    if (!netlink_raise_link(netlink, gateway.ifindex, IFF_NOARP, err) ||
        !netlink_raise_link(netlink, peer.ifindex, IFF_NOARP, err) ||
        !claim_range(netlink, &first_address, err))
        return false;
    datapath.state->base = htonl(first_address);
    datapath.state->gateway_ifindex = gateway.ifindex;
    return datapath_attach_gateway(gateway.ifindex, err);
}

/* Only the host's own firewall can say whether it lets a packet through, so this sends one in on
 * the gateway link that is routed out on it again. Returns the TTL that it comes back with, or 0.
 */
static int probe(void)
{
    struct iphdr ip;
    while (recv(probe_socket, &ip, sizeof(ip), 0) >= 0)
        continue;
    auto_free char *forwarding = file_read("/proc/sys/net/ipv4/ip_forward", 16, NULL, NULL);
    if (!forwarding || forwarding[0] != '1' ||
        !frame_send_probe(probe_socket, peer.ifindex, htonl(first_address | SLOT_PROBE_FROM),
                          htonl(first_address | SLOT_PROBE_TO)) ||
        !task_wait_fd(probe_socket, EV_READ, PROBE_WAIT_MS * time_scale()) ||
        recv(probe_socket, &ip, sizeof(ip), 0) != sizeof(ip))
        return 0;
    return ip.ttl;
}

static void choose_path(bool first)
{
    int ttl = network_settings()->relay ? 0 : probe();
    struct error err;
    if (ttl != 0 && ttl != FIREWALL_PROBE_TTL) {
        log_warn("the nftables table %s has gone, and is being put back", gateway.name);
        if (!firewall_install(gateway.name, first_address, &err)) {
            log_error("%s", err.message);
            ttl = 0;
        }
    }
    bool relay = ttl == 0;
    if (!first && relay == datapath.state->relay_all)
        return;
    datapath.state->relay_all = relay;
    if (!relay)
        log_info("the kernel forwards the sandboxes' traffic");
    else if (!network_settings()->relay)
        log_warn("this host does not forward packets, so the switch relays TCP and UDP itself; for "
                 "full speed set net.ipv4.ip_forward=1 and let the firewall forward to and from %s",
                 gateway.name);
}

static void keep_probing(void *unused)
{
    (void)unused;
    for (;;) {
        task_sleep(PROBE_INTERVAL_MS);
        choose_path(false);
    }
}

bool gateway_start(struct error *err)
{
    name_links();
    if (!make_link(err) || !firewall_install(gateway.name, first_address, err))
        return false;
    probe_socket = frame_socket(peer.ifindex);
    if (probe_socket < 0)
        return error_from_errno(err, "open a packet socket on %s", peer.name);
    choose_path(true);
    task_start(keep_probing, NULL);
    return true;
}

bool gateway_range_holds(uint32_t address)
{
    return first_address && (address & ~SLOT_MASK) == first_address;
}

bool gateway_remove(struct error *err)
{
    name_links();
    /* The table is made after the link and goes before it. */
    if (if_nametoindex(gateway.name) == 0)
        return true;
    auto_netlink struct netlink *netlink = netlink_open(NETLINK_OWN, err);
    return netlink && firewall_remove(gateway.name, err) &&
           netlink_remove_link(netlink, gateway.name, err);
}

int gateway_listen(int type, uint16_t port, struct error *err)
{
    const struct sockaddr_in address = address_socket(datapath_address(SLOT_GATEWAY), port);
    const int reuse = type == SOCK_STREAM, room = 4 << 20;
    auto_close int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof(reuse)) < 0 ||
        bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
        (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0)) {
        error_format_errno(err, "listen on port %u of %s", port, gateway.name);
        return -1;
    }
    if (type == SOCK_DGRAM)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room));
    return take_fd(&fd);
}
