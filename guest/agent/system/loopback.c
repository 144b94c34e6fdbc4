#include "guest/agent/system/loopback.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "common/base/clock.h"
#include "common/loop/task.h"

enum {
    DIAL_TIMEOUT_MS = 10000
};

/* Returns -1 with errno set. */
static int dial_address(const struct sockaddr *address, socklen_t size)
{
    int one = 1, failure = ETIMEDOUT;
    socklen_t failure_size = sizeof(failure);
    auto_close int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, address, size) < 0 && errno != EINPROGRESS))
        return -1;
    if (task_wait_fd(fd, EV_WRITE, DIAL_TIMEOUT_MS * time_scale()))
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &failure_size);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &one, sizeof(one));
    errno = failure;
    return failure ? -1 : take_fd(&fd);
}

/* Servers that bind "localhost" get either family. */
int loopback_dial(uint16_t port, struct error *err)
{
    struct sockaddr_in four = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 six = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int fd = dial_address((struct sockaddr *)&four, sizeof(four));
    if (fd < 0 && errno != ECONNREFUSED) {
        error_format_errno(err, "connect to port %u in the sandbox", port);
    } else if (fd < 0 && (fd = dial_address((struct sockaddr *)&six, sizeof(six))) < 0) {
        error_format(err, ERROR_UNAVAILABLE, "nothing listens on port %u in the sandbox", port);
        err->system_errno = ECONNREFUSED;
    }
    return fd;
}
