#include "vswitch/host/netlink.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"
#include "vswitch/bpf/layout.h"

enum {
    BUFFER_SIZE = 32 << 10
};

struct netlink {
    int fd;
    uint32_t sequence;
    _Alignas(struct nlmsghdr) char buffer[BUFFER_SIZE];
};

static int open_socket(int flags)
{
    return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | flags, NETLINK_ROUTE);
}

/* A socket stays in the namespace in which it was made. */
static int open_socket_in(int namespace)
{
    auto_close int home = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    if (home < 0 || setns(namespace, CLONE_NEWNET) < 0)
        return -1;
    int fd = open_socket(0);
    /* This thread would otherwise do the host's work inside a sandbox. */
    if (setns(home, CLONE_NEWNET) < 0)
        abort();
    return fd;
}

struct netlink *netlink_open(int namespace, struct error *err)
{
    int fd = namespace == NETLINK_OWN ? open_socket(0) : open_socket_in(namespace);
    if (fd < 0) {
        error_format_errno(err, "open a netlink socket");
        return NULL;
    }
    /* So that the kernel filters dumps. */
    setsockopt(fd, SOL_NETLINK, NETLINK_GET_STRICT_CHK, &(int){1}, sizeof(int));
    struct netlink *netlink = xnew(struct netlink);
    netlink->fd = fd;
    return netlink;
}

void netlink_close(struct netlink *netlink)
{
    if (netlink)
        close_fd(&netlink->fd);
    free(netlink);
}

static struct nlmsghdr *begin(struct netlink *netlink, uint16_t type, uint16_t flags,
                              const void *header, size_t size)
{
    memset(netlink->buffer, 0, sizeof(netlink->buffer));
    struct nlmsghdr *message = mnl_nlmsg_put_header(netlink->buffer);
    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    message->nlmsg_seq = ++netlink->sequence;
    memcpy(mnl_nlmsg_put_extra_header(message, size), header, size);
    return message;
}

/* Sends the message that was begun and reads to the end of the answer. Sets errno on failure. */
static bool transact(struct netlink *netlink, mnl_cb_t each, void *context)
{
    const struct nlmsghdr *message = (const struct nlmsghdr *)netlink->buffer;
    if (send(netlink->fd, message, message->nlmsg_len, 0) < 0)
        return false;
    int result = MNL_CB_OK;
    while (result == MNL_CB_OK) {
        ssize_t size = TEMP_FAILURE_RETRY(recv(netlink->fd, netlink->buffer, BUFFER_SIZE, 0));
        if (size < 0)
            return false;
        result = mnl_cb_run(netlink->buffer, (size_t)size, netlink->sequence, 0, each, context);
    }
    return result == MNL_CB_STOP;
}

static void put_link(struct nlmsghdr *message, const char *name)
{
    mnl_attr_put_strz(message, IFLA_IFNAME, name);
    /* By default a veth has queues for every processor, which costs memory and is not used. */
    mnl_attr_put_u32(message, IFLA_NUM_TX_QUEUES, 1);
    mnl_attr_put_u32(message, IFLA_NUM_RX_QUEUES, 1);
}

bool netlink_add_veth(struct netlink *netlink, const char *name, const char *peer, int namespace,
                      struct error *err)
{
    static const uint8_t mac[] = {GATEWAY_MAC_BYTES};
    const struct ifinfomsg link = {0};
    struct nlmsghdr *message =
        begin(netlink, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &link, sizeof(link));
    put_link(message, name);
    mnl_attr_put(message, IFLA_ADDRESS, sizeof(mac), mac);
    struct nlattr *info = mnl_attr_nest_start(message, IFLA_LINKINFO);
    mnl_attr_put_strz(message, IFLA_INFO_KIND, "veth");
    struct nlattr *data = mnl_attr_nest_start(message, IFLA_INFO_DATA);
    struct nlattr *other = mnl_attr_nest_start(message, VETH_INFO_PEER);
    mnl_nlmsg_put_extra_header(message, sizeof(link));
    put_link(message, peer);
    if (namespace != NETLINK_OWN)
        mnl_attr_put_u32(message, IFLA_NET_NS_FD, (uint32_t) namespace);
    mnl_attr_nest_end(message, other);
    mnl_attr_nest_end(message, data);
    mnl_attr_nest_end(message, info);
    return transact(netlink, NULL, NULL) || errno == EEXIST ||
           error_from_errno(err, "make the veth %s", name);
}

bool netlink_remove_link(struct netlink *netlink, const char *name, struct error *err)
{
    const struct ifinfomsg link = {0};
    mnl_attr_put_strz(begin(netlink, RTM_DELLINK, 0, &link, sizeof(link)), IFLA_IFNAME, name);
    return transact(netlink, NULL, NULL) || errno == ENODEV ||
           error_from_errno(err, "remove the link %s", name);
}

bool netlink_find_link(struct netlink *netlink, const char *name, unsigned *ifindex,
                       struct error *err)
{
    struct ifreq request = {0};
    text_copy(request.ifr_name, sizeof(request.ifr_name), name);
    if (ioctl(netlink->fd, SIOCGIFINDEX, &request) < 0)
        return error_from_errno(err, "find the link %s", name);
    *ifindex = (unsigned)request.ifr_ifindex;
    return true;
}

bool netlink_raise_link(struct netlink *netlink, unsigned ifindex, unsigned flags,
                        struct error *err)
{
    const struct ifinfomsg link = {
        .ifi_index = (int)ifindex, .ifi_flags = IFF_UP | flags, .ifi_change = IFF_UP | flags};
    begin(netlink, RTM_NEWLINK, 0, &link, sizeof(link));
    return transact(netlink, NULL, NULL) || error_from_errno(err, "bring up link %u", ifindex);
}

bool netlink_add_address(struct netlink *netlink, unsigned ifindex, uint32_t address,
                         unsigned prefix_length, struct error *err)
{
    const struct ifaddrmsg header = {
        .ifa_family = AF_INET, .ifa_prefixlen = (uint8_t)prefix_length, .ifa_index = ifindex};
    struct nlmsghdr *message =
        begin(netlink, RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, &header, sizeof(header));
    mnl_attr_put_u32(message, IFA_LOCAL, htonl(address));
    return transact(netlink, NULL, NULL) || errno == EEXIST ||
           error_from_errno(err, "give link %u its address", ifindex);
}

bool netlink_add_route(struct netlink *netlink, unsigned ifindex, struct range range,
                       uint32_t gateway, struct error *err)
{
    const struct rtmsg route = {.rtm_family = AF_INET,
                                .rtm_dst_len = (uint8_t)range.length,
                                .rtm_table = RT_TABLE_MAIN,
                                .rtm_protocol = RTPROT_STATIC,
                                .rtm_type = RTN_UNICAST,
                                .rtm_flags = RTNH_F_ONLINK};
    struct nlmsghdr *message =
        begin(netlink, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_EXCL, &route, sizeof(route));
    mnl_attr_put_u32(message, RTA_DST, htonl(range.first));
    mnl_attr_put_u32(message, RTA_GATEWAY, htonl(gateway));
    mnl_attr_put_u32(message, RTA_OIF, ifindex);
    if (transact(netlink, NULL, NULL))
        return true;
    if (errno == EEXIST)
        return error_set(err, ERROR_EXISTS, "the range has a route already");
    return error_from_errno(err, "add a route through link %u", ifindex);
}

bool netlink_claim_all(struct netlink *netlink, unsigned ifindex, struct error *err)
{
    const struct rtmsg route = {.rtm_family = AF_INET,
                                .rtm_table = RT_TABLE_LOCAL,
                                .rtm_protocol = RTPROT_STATIC,
                                .rtm_scope = RT_SCOPE_HOST,
                                .rtm_type = RTN_LOCAL};
    mnl_attr_put_u32(begin(netlink, RTM_NEWROUTE, NLM_F_CREATE, &route, sizeof(route)), RTA_OIF,
                     ifindex);
    return transact(netlink, NULL, NULL) || error_from_errno(err, "make every address local");
}

struct local_list {
    struct local_range *ranges;
    size_t count;
};

static int read_route_attribute(const struct nlattr *attribute, void *context)
{
    struct local_range *local = context;
    if (mnl_attr_get_type(attribute) == RTA_DST)
        local->range.first = ntohl(mnl_attr_get_u32(attribute));
    else if (mnl_attr_get_type(attribute) == RTA_OIF)
        local->ifindex = mnl_attr_get_u32(attribute);
    return MNL_CB_OK;
}

static int read_route(const struct nlmsghdr *message, void *context)
{
    struct local_list *list = context;
    const struct rtmsg *route = mnl_nlmsg_get_payload(message);
    struct local_range local = {.range.length = route->rtm_dst_len};
    mnl_attr_parse(message, sizeof(*route), read_route_attribute, &local);
    if (route->rtm_type == RTN_LOCAL || route->rtm_type == RTN_BROADCAST)
        array_append(list->ranges, list->count, local);
    return MNL_CB_OK;
}

bool netlink_local_ranges(struct netlink *netlink, struct local_range **ranges, size_t *count,
                          struct error *err)
{
    const struct rtmsg filter = {.rtm_family = AF_INET, .rtm_table = RT_TABLE_LOCAL};
    struct local_list list = {0};
    begin(netlink, RTM_GETROUTE, NLM_F_DUMP, &filter, sizeof(filter));
    bool ok =
        transact(netlink, read_route, &list) || error_from_errno(err, "list the host's addresses");
    *ranges = list.ranges;
    *count = list.count;
    return ok;
}

int netlink_watch_routes(struct error *err)
{
    const struct sockaddr_nl groups = {.nl_family = AF_NETLINK, .nl_groups = RTMGRP_IPV4_ROUTE};
    auto_close int fd = open_socket(SOCK_NONBLOCK);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&groups, sizeof(groups)) < 0) {
        error_format_errno(err, "watch the host's routes");
        return -1;
    }
    return take_fd(&fd);
}
