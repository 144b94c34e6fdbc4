#include "vswitch/host/conntrack.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <netinet/ip_icmp.h>

#include "common/base/cleanup.h"

enum {
    MESSAGE_SIZE_MAX = 128
};

static void put_protocol(struct nlmsghdr *message, const struct flow_key *flow)
{
    struct nlattr *protocol = mnl_attr_nest_start(message, CTA_TUPLE_PROTO);
    mnl_attr_put_u8(message, CTA_PROTO_NUM, (uint8_t)flow->protocol);
    if (flow->protocol == IPPROTO_ICMP) {
        mnl_attr_put_u16(message, CTA_PROTO_ICMP_ID, flow->local_port);
        mnl_attr_put_u8(message, CTA_PROTO_ICMP_TYPE, ICMP_ECHO);
        mnl_attr_put_u8(message, CTA_PROTO_ICMP_CODE, 0);
    } else {
        mnl_attr_put_u16(message, CTA_PROTO_SRC_PORT, flow->local_port);
        mnl_attr_put_u16(message, CTA_PROTO_DST_PORT, flow->remote_port);
    }
    mnl_attr_nest_end(message, protocol);
}

/* Returns its length. Without the tuple, this message would empty the table. */
static size_t put_removal(char *at, const struct flow_key *flow)
{
    struct nlmsghdr *message = mnl_nlmsg_put_header(at);
    message->nlmsg_type = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_DELETE;
    message->nlmsg_flags = NLM_F_REQUEST;
    struct nfgenmsg *header = mnl_nlmsg_put_extra_header(message, sizeof(*header));
    header->nfgen_family = AF_INET;
    struct nlattr *tuple = mnl_attr_nest_start(message, CTA_TUPLE_ORIG);
    struct nlattr *addresses = mnl_attr_nest_start(message, CTA_TUPLE_IP);
    mnl_attr_put_u32(message, CTA_IP_V4_SRC, flow->local);
    mnl_attr_put_u32(message, CTA_IP_V4_DST, flow->remote);
    mnl_attr_nest_end(message, addresses);
    put_protocol(message, flow);
    mnl_attr_nest_end(message, tuple);
    return message->nlmsg_len;
}

bool conntrack_remove(const struct flow_key *flows, size_t count, struct error *err)
{
    _Alignas(struct nlmsghdr) char buffer[CONNTRACK_BATCH_MAX * MESSAGE_SIZE_MAX] = {0};
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += put_removal(buffer + size, &flows[i]);
    auto_close int fd =
        socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_NETFILTER);
    if (fd < 0 || send(fd, buffer, size, 0) < 0)
        return error_from_errno(err, "reach the host's connection tracking");
    /* Only failures are answered, and all of them before the send returns. */
    for (ssize_t length; (length = recv(fd, buffer, sizeof(buffer), 0)) > 0;)
        if (mnl_cb_run(buffer, (size_t)length, 0, 0, NULL, NULL) < 0 && errno != ENOENT)
            return error_from_errno(err, "remove a tracked connection (nf_conntrack_netlink)");
    return true;
}
