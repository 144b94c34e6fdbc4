#include "vswitch/host/link.h"

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/loop/task.h"
#include "common/net/guest.h"
#include "vswitch/datapath/datapath.h"
#include "vswitch/host/netlink.h"

void link_silence(const char *name)
{
    auto_free char *path = xasprintf("/proc/sys/net/ipv6/conf/%s/disable_ipv6", name);
    /* A host without IPv6 has no such file. */
    file_write_setting(path, "1", NULL);
}

bool link_configure_guest(int namespace, struct error *err)
{
    auto_netlink struct netlink *guest = netlink_open(namespace, err);
    unsigned ifindex;
    if (!guest || !netlink_find_link(guest, GUEST_LINK, &ifindex, err) ||
        !netlink_raise_link(guest, ifindex, 0, err) ||
        !netlink_add_address(guest, ifindex, GUEST_ADDRESS, GUEST_PREFIX_LENGTH, err))
        return false;
    return netlink_add_route(guest, ifindex, (struct range){0, 0}, GUEST_GATEWAY, err) ||
           err->code == ERROR_EXISTS;
}

struct connection {
    struct link *link;
    int namespace;
};

static bool connect_link(void *argument, struct error *err)
{
    struct connection *job = argument;
    struct link *link = job->link;
    bool veth = job->namespace >= 0;
    auto_netlink struct netlink *host = netlink_open(NETLINK_OWN, err);
    if (!host || (veth && !netlink_add_veth(host, link->name, GUEST_LINK, job->namespace, err)) ||
        !netlink_find_link(host, link->name, &link->ifindex, err))
        return false;
    link_silence(link->name);
    return datapath_attach_guest(link->ifindex, err) &&
           netlink_raise_link(host, link->ifindex, 0, err) &&
           (!veth || link_configure_guest(job->namespace, err));
}

bool link_connect(struct link *link, int namespace, struct error *err)
{
    return task_offload(connect_link, &(struct connection){link, namespace}, err);
}

bool link_exists(const struct link *link)
{
    char name[IFNAMSIZ];
    if (!if_indextoname(link->ifindex, name))
        return errno != ENXIO; /* any other failure says nothing about the link */
    return text_equal(name, link->name);
}
