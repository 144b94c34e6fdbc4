#include "guest/agent/system/network.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <sys/ioctl.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/net/interface.h"

#define UPLINK "eth0"

struct uplink {
    struct in_addr address, mask, gateway;
    uint32_t mtu;
};

bool network_start_loopback(struct error *err)
{
    auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return (fd >= 0 && interface_raise(fd, "lo")) || error_from_errno(err, "bring loopback up");
}

static void fill_address(struct sockaddr *out, struct in_addr address)
{
    struct sockaddr_in in = {.sin_family = AF_INET, .sin_addr = address};
    memcpy(out, &in, sizeof(in));
}

static bool set_address(int fd, unsigned long which, struct in_addr address)
{
    struct ifreq request = {.ifr_name = UPLINK};
    fill_address(&request.ifr_addr, address);
    return ioctl(fd, which, &request) == 0;
}

static bool add_default_route(int fd, struct in_addr gateway)
{
    struct rtentry route = {.rt_flags = RTF_UP | RTF_GATEWAY, .rt_dev = UPLINK};
    fill_address(&route.rt_dst, (struct in_addr){INADDR_ANY});
    fill_address(&route.rt_genmask, (struct in_addr){INADDR_ANY});
    fill_address(&route.rt_gateway, gateway);
    return ioctl(fd, SIOCADDRT, &route) == 0 || errno == EEXIST;
}

bool network_configure(const Cube__AgentNetwork *network, struct error *err)
{
    static struct uplink applied;
    struct uplink wanted = {.mtu = network->mtu};
    if (inet_pton(AF_INET, network->address, &wanted.address) != 1 ||
        inet_pton(AF_INET, network->gateway, &wanted.gateway) != 1 || network->prefix_length < 1 ||
        network->prefix_length > 32)
        return error_set(err, ERROR_INVALID, "%s/%u via %s is not an IPv4 configuration",
                         network->address, network->prefix_length, network->gateway);
    wanted.mask.s_addr = htonl(UINT32_MAX << (32 - network->prefix_length));
    if (memcmp(&wanted, &applied, sizeof(wanted)) == 0)
        return true;

    /* The switch drops IPv6. With no address for it, the kernel does not keep seeking a router. */
    file_write_setting("/proc/sys/net/ipv6/conf/" UPLINK "/addr_gen_mode", "1", NULL);
    struct ifreq mtu = {.ifr_name = UPLINK, .ifr_mtu = (int)wanted.mtu};
    auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || (wanted.mtu && ioctl(fd, SIOCSIFMTU, &mtu) < 0) ||
        !set_address(fd, SIOCSIFADDR, wanted.address) ||
        !set_address(fd, SIOCSIFNETMASK, wanted.mask) || !interface_raise(fd, UPLINK) ||
        !add_default_route(fd, wanted.gateway))
        return error_from_errno(err, "configure " UPLINK);
    applied = wanted;
    return true;
}
