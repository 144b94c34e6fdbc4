#include "vswitch/usermode/cell.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/confine.h"
#include "common/base/file.h"
#include "common/base/rootless.h"
#include "common/config/paths.h"
#include "vswitch/host/link.h"
#include "vswitch/host/netlink.h"

#define LINK "guest"
/* For root, who has no subordinate ids: the one below those of the VMMs. */
#define SPARE_ID 0x7effffffU

enum {
    WIRE_BUFFER = 4 << 20
};

static bool make_network(struct netlink *netlink, struct error *err)
{
    unsigned loopback;
    return netlink_find_link(netlink, "lo", &loopback, err) &&
           netlink_raise_link(netlink, loopback, 0, err) &&
           netlink_claim_all(netlink, loopback, err) &&
           file_write_setting("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0", err);
}

/* This namespace's kernel must leave the guest's ARP to the stack. */
static bool make_wire(struct netlink *netlink, pid_t pid, struct cell_wire *wire, struct error *err)
{
    auto_free char *path = xasprintf("/proc/%d/ns/net", pid);
    auto_close int namespace = open(path, O_RDONLY | O_CLOEXEC);
    if (namespace < 0)
        return error_from_errno(err, "open %s", path);
    unsigned ifindex;
    if (!netlink_add_veth(netlink, LINK, GUEST_LINK, namespace, err) ||
        !netlink_find_link(netlink, LINK, &ifindex, err))
        return false;
    link_silence(LINK);
    if (!netlink_raise_link(netlink, ifindex, IFF_NOARP, err) ||
        !link_configure_guest(namespace, err))
        return false;
    const struct sockaddr_ll address = {
        .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL), .sll_ifindex = (int)ifindex};
    const int on = 1;
    *wire = (struct cell_wire){socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, 0),
                               sizeof(struct virtio_net_hdr)};
    if (wire->fd < 0 || setsockopt(wire->fd, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof(on)) < 0 ||
        setsockopt(wire->fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &on, sizeof(on)) < 0 ||
        setsockopt(wire->fd, SOL_SOCKET, SO_RCVBUF, &(int){WIRE_BUFFER}, sizeof(int)) < 0 ||
        bind(wire->fd, (const struct sockaddr *)&address, sizeof(address)) < 0)
        return error_from_errno(err, "open the guest's link");
    return true;
}

static bool give_up_rights(struct error *err)
{
    auto_free char *root = paths_in_home("cell-XXXXXX");
    uid_t id = rootless() ? ROOTLESS_JAIL_ID : SPARE_ID;
    if (!mkdtemp(root) || chdir(root) < 0 || rmdir(root) < 0 || chroot(".") < 0 ||
        setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 || setresuid(id, id, id) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_from_errno(err, "confine the network stack");
    return true;
}

bool cell_filter(struct error *err)
{
    const struct allowed_call calls[] = {
        ALLOW(read),
        ALLOW(write),
        ALLOW(writev),
        ALLOW(poll),
        ALLOW(recvfrom),
        ALLOW(sendto),
        ALLOW(recvmsg),
        ALLOW(sendmsg),
        ALLOW(accept4),
        ALLOW(bind),
        ALLOW(listen),
        ALLOW(connect),
        ALLOW(shutdown),
        ALLOW(getsockname),
        ALLOW(getpeername),
        ALLOW(getsockopt),
        ALLOW(setsockopt),
        ALLOW_IF(socket, 0, AF_INET),
        ALLOW_IF(ioctl, 1, FIONREAD),
        ALLOW_IF(fcntl, 1, F_GETFL),
        ALLOW_IF(fcntl, 1, F_SETFL),
    };
    return confine_calls(calls, ARRAY_SIZE(calls), err);
}

bool cell_enter(pid_t pid, int frames, struct cell_wire *wire, struct error *err)
{
    if (unshare(CLONE_NEWNET | CLONE_NEWIPC) < 0)
        return error_from_errno(err, "make the network stack's namespace");
    *wire = (struct cell_wire){frames, sizeof(struct virtio_net_hdr_v1)};
    auto_netlink struct netlink *netlink = netlink_open(NETLINK_OWN, err);
    return netlink && make_network(netlink, err) && (!pid || make_wire(netlink, pid, wire, err)) &&
           give_up_rights(err);
}
