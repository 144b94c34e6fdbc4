#include "scheduler/webhook/outbound.h"

#include <ifaddrs.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/http/tcp.h"
#include "common/net/hop.h"
#include "common/net/settings.h"
#include "common/tls/session.h"
#include "scheduler/webhook/lookup.h"

enum {
    ADDRESSES_MAX = 4
};

static bool parse_authority(struct target *target)
{
    char host[DOMAIN_SIZE];
    target->port = target->secure ? 443 : 80;
    uint32_t address;
    if (!(strchr(target->authority, ':')
              ? address_split(target->authority, host, sizeof host, &target->port)
              : text_copy(host, sizeof host, target->authority)))
        return false;
    if (address_parse(host, &address))
        return text_copy(target->host, sizeof target->host, host);
    return domain_parse(host, strlen(host), target->host);
}

bool outbound_parse(const char *url, struct target *target, struct error *err)
{
    target->secure = text_after(url, "https://") != NULL;
    const char *rest = text_after(url, target->secure ? "https://" : "http://");
    if (!rest || strlen(url) > TARGET_URL_MAX)
        return error_set(err, ERROR_INVALID,
                         "url must start with http:// or https://, and have at most %d bytes",
                         TARGET_URL_MAX);
    for (const char *at = rest; *at; at++) {
        if (*at <= ' ' || *at > '~' || *at == '#')
            return error_set(err, ERROR_INVALID,
                             "url has a space, a '#' or a character that must be percent-encoded");
    }
    int length = (int)strcspn(rest, "/?");
    if (!text_format(target->authority, sizeof target->authority, "%.*s", length, rest) ||
        !parse_authority(target))
        return error_set(err, ERROR_INVALID,
                         "url must have a host name or an IPv4 address, with a port or not, and no "
                         "user or password");
    text_format(target->path, sizeof target->path, "%s%s", rest[length] == '/' ? "" : "/",
                rest + length);
    return true;
}

static void cleanup_boundary(struct boundary *boundary)
{
    free(boundary->entries);
}

#define auto_boundary auto_cleanup(cleanup_boundary)

/* With this machine's addresses as they are now. */
static bool read_boundary(struct boundary *boundary, struct error *err)
{
    struct ifaddrs *links;
    if (getifaddrs(&links) < 0)
        return error_from_errno(err, "list this machine's addresses");
    boundary_reset(boundary);
    for (const struct ifaddrs *link = links; link; link = link->ifa_next) {
        if (!link->ifa_addr || link->ifa_addr->sa_family != AF_INET)
            continue;
        const struct sockaddr_in *own = (const void *)link->ifa_addr;
        boundary_add(boundary, (struct range){ntohl(own->sin_addr.s_addr), 32}, BOUNDARY_NODE);
    }
    freeifaddrs(links);
    network_settings_apply(boundary);
    return true;
}

static bool check_open(const struct boundary *boundary, const char *host, uint32_t address,
                       struct error *err)
{
    struct verdict verdict = boundary_judge(boundary, address);
    return verdict.allowed ||
           error_set(err, ERROR_INVALID, "%s is closed to webhooks, as it is to sandboxes (%s)",
                     host, verdict.rule);
}

bool outbound_check(const struct target *target, struct error *err)
{
    auto_boundary struct boundary boundary = {0};
    uint32_t address;
    return !address_parse(target->host, &address) ||
           (read_boundary(&boundary, err) && check_open(&boundary, target->host, address, err));
}

static struct transport *dial(uint32_t address, uint16_t port, int64_t deadline, struct error *err)
{
    char text[RANGE_TEXT_SIZE];
    auto_free char *peer = xasprintf("%s:%u", address_format(address, text), port);
    int fd = tcp_connect(peer, deadline_left(deadline), err);
    return fd < 0 ? NULL : transport_new(fd);
}

static struct transport *dial_through_upstream(const struct target *target, uint32_t address,
                                               int64_t deadline, struct error *err)
{
    struct hop hop;
    uint32_t proxy;
    if (!hop_parse_url(network_settings()->upstream, &hop, err) ||
        !lookup_host(hop.host, &proxy, 1, deadline, err))
        return NULL;
    auto_transport struct transport *transport = dial(proxy, hop.port, deadline, err);
    char text[RANGE_TEXT_SIZE];
    const char *host =
        network_settings()->upstream_by_name ? target->host : address_format(address, text);
    return transport && hop_open(&hop, transport, host, target->port, deadline_left(deadline), err)
               ? take_pointer(&transport)
               : NULL;
}

static struct transport *dial_open_address(const struct target *target, int64_t deadline,
                                           struct error *err)
{
    uint32_t addresses[ADDRESSES_MAX];
    size_t count = lookup_host(target->host, addresses, ADDRESSES_MAX, deadline, err);
    auto_boundary struct boundary boundary = {0};
    if (count == 0 || !read_boundary(&boundary, err))
        return NULL;
    struct transport *transport = NULL;
    for (size_t i = 0; i < count && !transport; i++) {
        if (!check_open(&boundary, target->host, addresses[i], err))
            continue;
        /* What the operator has allowed by address is on the company's side of its proxy. */
        bool direct = text_empty(network_settings()->upstream) ||
                      boundary_find(&boundary, addresses[i])->kind == BOUNDARY_ALLOWED;
        transport = direct ? dial(addresses[i], target->port, deadline, err)
                           : dial_through_upstream(target, addresses[i], deadline, err);
    }
    return transport;
}

struct transport *outbound_connect(const struct target *target, int64_t deadline, struct error *err)
{
    static SSL_CTX *trust;
    const char *extra = network_settings()->trust;
    if (target->secure && !trust && !(trust = tls_client_context(*extra ? extra : NULL, err)))
        return NULL;
    auto_transport struct transport *transport = dial_open_address(target, deadline, err);
    return transport && (!target->secure ||
                         tls_connect(transport, trust, target->host, deadline_left(deadline), err))
               ? take_pointer(&transport)
               : NULL;
}
