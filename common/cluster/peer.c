#include "common/cluster/peer.h"

#include <arpa/inet.h>
#include <inttypes.h>

#include "common/base/alloc.h"
#include "common/base/text.h"

#define SCHEME "tls://"
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._"

const struct peer peer_local = {.role = PEER_LOCAL};

static const struct {
    enum peer_role role;
    const char *name;
} roles[] = {
    {PEER_SCHEDULER, "scheduler"},
    {PEER_NODE, "node"},
    {PEER_GATEWAY, "gateway"},
    {PEER_PROXY, "proxy"},
};

const char *peer_role_name(enum peer_role role)
{
    for (size_t i = 0; i < ARRAY_SIZE(roles); i++)
        if (roles[i].role == role)
            return roles[i].name;
    return role == PEER_LOCAL ? "local daemon" : role == PEER_SWITCH ? "switch" : "stranger";
}

enum peer_role peer_role_parse(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(roles); i++)
        if (text_equal(roles[i].name, name))
            return roles[i].role;
    return 0;
}

bool peer_speaks_for(const struct peer *peer, const char *node, struct error *err)
{
    return peer->role == PEER_LOCAL || (peer->role == PEER_NODE && text_equal(peer->name, node)) ||
           error_set(err, ERROR_FORBIDDEN, "%s %s cannot speak for node %.64s",
                     peer_role_name(peer->role), peer->name, node);
}

bool peer_name_check(const char *name, struct error *err)
{
    return text_is_name(name, PEER_NAME_MAX) ||
           error_set(err, ERROR_INVALID, "'%.80s' is not 1 to %d letters, digits, '-', '_' and '.'",
                     name, PEER_NAME_MAX);
}

bool peer_host_check(const char *host, struct error *err)
{
    struct in6_addr parsed;
    if (text_equal(host, "0.0.0.0") || text_equal(host, "::"))
        return error_set(err, ERROR_INVALID, "other machines cannot reach %s", host);
    if (inet_pton(AF_INET6, host, &parsed) == 1 ||
        (*host && strlen(host) <= PEER_HOST_MAX && !host[strspn(host, HOST_CHARACTERS)]))
        return true;
    return error_set(err, ERROR_INVALID, "'%.80s' is not a host name or IP address", host);
}

char *peer_address(const char *host, int64_t port)
{
    return xasprintf(strchr(host, ':') ? "[%s]:%" PRId64 : "%s:%" PRId64, host, port);
}

bool peer_address_split(const char *address, char host[PEER_HOST_MAX + 1], int64_t *port,
                        struct error *err)
{
    const char *colon = strrchr(address, ':');
    bool bracketed = colon && colon - address > 2 && *address == '[' && colon[-1] == ']';
    if (colon && text_to_int(colon + 1, 1, UINT16_MAX, port) &&
        text_format(host, PEER_HOST_MAX + 1, "%.*s", (int)(colon - address) - 2 * bracketed,
                    address + bracketed) &&
        bracketed == (strchr(host, ':') != NULL))
        return peer_host_check(host, err);
    return error_set(err, ERROR_INVALID, "'%.80s' is not a host and port, like 10.0.0.1:8474",
                     address);
}

bool peer_address_check(const char *address, struct error *err)
{
    char host[PEER_HOST_MAX + 1];
    int64_t port;
    return peer_address_split(address, host, &port, err);
}

char *peer_url(enum peer_role role, const char *name, const char *address)
{
    return xasprintf(SCHEME "%s.%s@%s", peer_role_name(role), name, address);
}

bool peer_is_url(const char *text)
{
    return text && text_after(text, SCHEME);
}

const char *peer_url_parse(const char *url, struct peer *peer, struct error *err)
{
    const char *start = text_after(url, SCHEME);
    const char *dot = start ? strchr(start, '.') : NULL, *at = dot ? strchr(dot, '@') : NULL;
    char role[16];
    *peer = (struct peer){0};
    if (at && text_format(role, sizeof(role), "%.*s", (int)(dot - start), start) &&
        text_format(peer->name, sizeof(peer->name), "%.*s", (int)(at - dot - 1), dot + 1))
        peer->role = peer_role_parse(role);
    if (!peer->role) {
        error_format(err, ERROR_INVALID, "'%.200s' is not the URL of a daemon", url);
        return NULL;
    }
    return peer_name_check(peer->name, err) && peer_address_check(at + 1, err) ? at + 1 : NULL;
}
