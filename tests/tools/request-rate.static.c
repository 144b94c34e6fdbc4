/* usage: request-rate serve PORT
 *        request-rate ask PORT CONNECTIONS REQUESTS HEAD
 * Both ends of a load test on loopback, lean enough that what stands between them is the cost. The
 * server answers every request with "pong". The client sends HEAD, a whole request with no body,
 * REQUESTS times over its connections, and prints the replies a second and the 99th percentile of
 * their times in microseconds. Each must be a 200 that comes in one piece or several and ends with
 * the server's body. */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/text.h"

#define BODY "pong"
#define SUCCESS "HTTP/1.1 200 "

enum {
    MESSAGE_MAX = 2048,
    EVENTS_MAX = 256,
    STALL_MS = 60000,
};

struct connection {
    int fd;
    int64_t asked_at;
    size_t size;
    char message[MESSAGE_MAX];
};

static int poller;

static void watch(int fd)
{
    struct connection *connection = calloc(1, sizeof(*connection));
    if (fd < 0 || !connection)
        err(1, "open a connection");
    connection->fd = fd;
    connection->asked_at = clock_monotonic_ns();
    if (epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {connection}}) < 0)
        err(1, "watch a connection");
} // NOLINT(clang-analyzer-unix.Malloc): the poller holds it

/* 1 once a whole message is there, 0 if more is to come, and -1 if the other end has gone. */
static int receive(struct connection *connection, const char *ending)
{
    ssize_t count = read(connection->fd, connection->message + connection->size,
                         MESSAGE_MAX - 1 - connection->size);
    if (count <= 0)
        return -1;
    connection->size += (size_t)count;
    connection->message[connection->size] = '\0';
    if (!strstr(connection->message, ending))
        return 0;
    connection->size = 0;
    return 1;
}

static bool transmit(int fd, const char *text)
{
    return send(fd, text, strlen(text), MSG_NOSIGNAL) == (ssize_t)strlen(text);
}

static _Noreturn void serve(const struct sockaddr_in *address)
{
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, address, sizeof(*address)) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        err(1, "listen");
    watch(listener);
    for (struct epoll_event events[EVENTS_MAX];;)
        for (int i = epoll_wait(poller, events, EVENTS_MAX, -1) - 1; i >= 0; i--) {
            struct connection *connection = events[i].data.ptr;
            if (connection->fd == listener) {
                watch(accept(listener, NULL, NULL));
                continue;
            }
            int whole = receive(connection, "\r\n\r\n");
            if (whole < 0 || (whole && !transmit(connection->fd,
                                                 SUCCESS "OK\r\nContent-Length: 4\r\n\r\n" BODY))) {
                close(connection->fd);
                free(connection);
            }
        }
}

static int compare_times(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

static void ask(const struct sockaddr_in *address, int64_t connections, int64_t requests,
                const char *head)
{
    int64_t *times = calloc((size_t)requests, sizeof(*times));
    if (!times)
        err(1, "hold the times");
    int64_t began = clock_monotonic_ns(), sent = 0, answered = 0;
    for (; sent < connections; sent++) {
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        if (fd < 0 || connect(fd, address, sizeof(*address)) < 0 || !transmit(fd, head))
            err(1, "connect");
        watch(fd);
    }
    for (struct epoll_event events[EVENTS_MAX]; answered < requests;) {
        int count = epoll_wait(poller, events, EVENTS_MAX, STALL_MS);
        if (count <= 0)
            errx(1, "no reply");
        for (int i = 0; i < count; i++) {
            struct connection *connection = events[i].data.ptr;
            int whole = receive(connection, "\r\n\r\n" BODY);
            if (whole < 0 || strncmp(connection->message, SUCCESS, strlen(SUCCESS)) != 0)
                errx(1, "a request failed: %s", connection->message);
            if (!whole)
                continue;
            int64_t now = clock_monotonic_ns();
            times[answered++] = now - connection->asked_at;
            connection->asked_at = now;
            if (sent++ < requests && !transmit(connection->fd, head))
                err(1, "send");
        }
    }
    double rate = (double)requests * 1e9 / (double)(clock_monotonic_ns() - began);
    qsort(times, (size_t)requests, sizeof(*times), compare_times);
    int64_t p99 = times[requests * 99 / 100];
    printf("%.0f %.0f\n", rate, (double)p99 / 1e3);
    free(times);
}

int main(int argc, char **argv)
{
    int64_t port, connections, requests;
    if (argc < 3 || !text_to_int(argv[2], 1, UINT16_MAX, &port))
        errx(2, "give serve PORT, or ask PORT CONNECTIONS REQUESTS HEAD");
    struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
    poller = epoll_create1(0);
    if (text_equal(argv[1], "serve"))
        serve(&address);
    if (argc != 6 || !text_to_int(argv[3], 1, EVENTS_MAX, &connections) ||
        !text_to_int(argv[4], connections, INT32_MAX, &requests))
        errx(2, "give ask PORT CONNECTIONS REQUESTS HEAD");
    ask(&address, connections, requests, argv[5]);
    return 0;
}
