#include "common/http/tcp.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include "common/base/text.h"
#include "common/loop/task.h"

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Accepted sockets inherit these. A peer that vanishes is noticed within two minutes. */
static const struct {
    int level, name, value;
} options[] = {
    {IPPROTO_TCP, TCP_NODELAY, 1},    {SOL_SOCKET, SO_REUSEADDR, 1},
    {SOL_SOCKET, SO_KEEPALIVE, 1},    {IPPROTO_TCP, TCP_KEEPIDLE, 60},
    {IPPROTO_TCP, TCP_KEEPINTVL, 10}, {IPPROTO_TCP, TCP_KEEPCNT, 6},
};

static bool parse_host(char *host, uint16_t port, union address *out)
{
    if (host[0] == '[' && text_ends_with(host, "]")) {
        host[strlen(host) - 1] = '\0';
        out->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        return inet_pton(AF_INET6, host + 1, &out->v6.sin6_addr) == 1;
    }
    out->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
    return inet_pton(AF_INET, text_equal(host, "localhost") ? "127.0.0.1" : host,
                     &out->v4.sin_addr) == 1;
}

static bool parse(const char *text, union address *out, struct error *err)
{
    const char *colon = strrchr(text, ':');
    char host[TCP_ADDRESS_SIZE];
    int64_t port;
    if (colon && text_to_int(colon + 1, 1, UINT16_MAX, &port) &&
        text_format(host, sizeof(host), "%.*s", (int)(colon - text), text) &&
        parse_host(host, (uint16_t)port, out))
        return true;
    return error_set(err, ERROR_INVALID, "'%s' is not an IP address and port, like 127.0.0.1:8470",
                     text);
}

bool tcp_address_check(const char *address, struct error *err)
{
    union address parsed;
    return parse(address, &parsed, err);
}

bool tcp_is_loopback(const char *address)
{
    return text_after(address, "127.") || text_after(address, "[::1]:") ||
           text_after(address, "localhost:");
}

static int new_socket(const union address *address)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    for (size_t i = 0; fd >= 0 && i < ARRAY_SIZE(options); i++)
        setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int));
    return fd;
}

int tcp_listen(const char *address, struct error *err)
{
    union address parsed;
    if (!parse(address, &parsed, err))
        return -1;
    auto_close int fd = new_socket(&parsed);
    if (fd >= 0 && bind(fd, &parsed.any, sizeof(parsed)) == 0 && listen(fd, SOMAXCONN) == 0)
        return take_fd(&fd);
    error_format_errno(err, "listen on %s", address);
    return -1;
}

static bool await_connection(int fd, int64_t timeout_ms)
{
    int failure = ETIMEDOUT;
    if (task_wait_fd(fd, EV_WRITE, timeout_ms))
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof(failure)});
    errno = failure;
    return failure == 0;
}

int tcp_connect(const char *address, int64_t timeout_ms, struct error *err)
{
    union address parsed;
    if (!parse(address, &parsed, err))
        return -1;
    auto_close int fd = new_socket(&parsed);
    if (fd >= 0 && (connect(fd, &parsed.any, sizeof(parsed)) == 0 ||
                    (errno == EINPROGRESS && await_connection(fd, timeout_ms))))
        return take_fd(&fd);
    error_format_errno(err, "connect to %s", address);
    if (err && err->code == ERROR_INTERNAL)
        err->code = ERROR_UNAVAILABLE;
    return -1;
}

static void format_host(const union address *address, char out[TCP_ADDRESS_SIZE])
{
    out[0] = '\0';
    if (address->any.sa_family == AF_INET)
        inet_ntop(AF_INET, &address->v4.sin_addr, out, TCP_ADDRESS_SIZE);
    else if (address->any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, &address->v6.sin6_addr, out, TCP_ADDRESS_SIZE);
}

void tcp_peer(int fd, char out[TCP_ADDRESS_SIZE])
{
    union address peer = {0};
    getpeername(fd, &peer.any, &(socklen_t){sizeof(peer)});
    format_host(&peer, out);
}

void tcp_client_of(const char *host, char out[TCP_ADDRESS_SIZE])
{
    struct in6_addr network;
    if (inet_pton(AF_INET6, host, &network) != 1 || IN6_IS_ADDR_V4MAPPED(&network)) {
        text_copy(out, TCP_ADDRESS_SIZE, host);
        return;
    }
    memset(network.s6_addr + sizeof(network) / 2, 0, sizeof(network) / 2);
    inet_ntop(AF_INET6, &network, out, TCP_ADDRESS_SIZE);
}

void tcp_self(int fd, char out[TCP_ADDRESS_SIZE])
{
    union address self = {0};
    getsockname(fd, &self.any, &(socklen_t){sizeof(self)});
    format_host(&self, out);
}
