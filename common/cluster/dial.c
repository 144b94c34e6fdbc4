#include "common/cluster/dial.h"

#include <netdb.h>

#include "common/cluster/peer.h"
#include "common/http/tcp.h"
#include "common/loop/task.h"

struct lookup {
    char host[PEER_HOST_MAX + 1];
    struct addrinfo *found;
};

static bool look_up(void *argument, struct error *err)
{
    struct lookup *lookup = argument;
    int failure = getaddrinfo(lookup->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM},
                              &lookup->found);
    return !failure ||
           error_set(err, ERROR_UNAVAILABLE, "look up %s: %s", lookup->host, gai_strerror(failure));
}

int dial_address(const char *address, int64_t timeout_ms, struct error *err)
{
    if (tcp_address_check(address, NULL))
        return tcp_connect(address, timeout_ms, err);
    struct lookup lookup;
    int64_t port, deadline = deadline_after(timeout_ms);
    if (!peer_address_split(address, lookup.host, &port, err) ||
        !task_offload(look_up, &lookup, err))
        return -1;
    int fd = -1;
    for (const struct addrinfo *next = lookup.found; next && fd < 0; next = next->ai_next) {
        char ip[NI_MAXHOST] = "";
        getnameinfo(next->ai_addr, next->ai_addrlen, ip, sizeof(ip), NULL, 0, NI_NUMERICHOST);
        auto_free char *numeric = peer_address(ip, port);
        /* An address that does not answer leaves time for the next. */
        fd = tcp_connect(numeric, deadline_left(deadline) / (next->ai_next ? 2 : 1), err);
    }
    freeaddrinfo(lookup.found);
    return fd;
}
