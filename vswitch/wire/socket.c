#include "vswitch/wire/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "common/base/text.h"
#include "common/loop/task.h"

enum {
    KEEPALIVE_IDLE_S = 300
};

void socket_tune(int fd)
{
    const int on = 1, idle = KEEPALIVE_IDLE_S;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof(idle));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
}

static bool finish_connecting(int fd, int64_t timeout_ms)
{
    int failure = ETIMEDOUT;
    if (task_wait_fd(fd, EV_WRITE, timeout_ms) &&
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof(failure)}) < 0)
        return false;
    errno = failure;
    return failure == 0;
}

int socket_connect(const void *address, int type, int64_t timeout_ms, struct error *err)
{
    const struct sockaddr *peer = address;
    socklen_t size =
        peer->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    auto_close int fd = socket(peer->sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, peer, size) < 0 &&
                   (errno != EINPROGRESS || !finish_connecting(fd, timeout_ms)))) {
        error_format_errno(err, "connect");
        return -1;
    }
    if (type == SOCK_STREAM)
        socket_tune(fd);
    return take_fd(&fd);
}

struct lookup {
    const char *host;
    char port[8];
    struct addrinfo *found;
};

static bool look_up(void *argument, struct error *err)
{
    struct lookup *lookup = argument;
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    int failure = getaddrinfo(lookup->host, lookup->port, &hints, &lookup->found);
    return !failure ||
           error_set(err, ERROR_UNAVAILABLE, "look up %s: %s", lookup->host, gai_strerror(failure));
}

int socket_connect_host(const char *host, uint16_t port, int64_t timeout_ms, struct error *err)
{
    struct lookup lookup = {.host = host};
    text_format(lookup.port, sizeof(lookup.port), "%u", port);
    if (!task_offload(look_up, &lookup, err))
        return -1;
    int fd = -1;
    for (const struct addrinfo *next = lookup.found; fd < 0 && next; next = next->ai_next)
        fd = socket_connect(next->ai_addr, SOCK_STREAM, timeout_ms, err);
    freeaddrinfo(lookup.found);
    if (fd < 0)
        error_format_prefix(err, "%s:%u", host, port);
    return fd;
}

void socket_reset(int fd)
{
    const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
    /* It fails only if the connection is over already. */
    (void)!connect(fd, &nowhere, sizeof(nowhere));
}
