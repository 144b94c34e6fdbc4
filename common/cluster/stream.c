#include "common/cluster/stream.h"

#include <poll.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/config/layout.h"
#include "common/config/paths.h"
#include "common/loop/fiber.h"
#include "common/loop/stream.h"

enum {
    BUFFER_SIZE = 64 << 10,
    HUNG_UP = POLLERR | POLLHUP,
};

/* The end of what a side sends crosses as TLS's closing alert. TCP's FIN follows only once that
 * side also takes nothing more, and has the other side close. */
struct relay {
    struct transport *link, *local;
    bool sent_all, takes_no_more;
    bool local_leads; /* it opened the stream, and gives it up by closing */
};

static void leave_if_done(const struct relay *relay)
{
    if (relay->sent_all && relay->takes_no_more)
        shutdown(relay->link->fd, SHUT_WR);
}

static bool has_hung_up(int fd)
{
    struct pollfd watched = {.fd = fd};
    return poll(&watched, 1, 0) > 0;
}

static void send_all(void *argument)
{
    struct relay *relay = argument;
    auto_free char *buffer = xmalloc(BUFFER_SIZE);
    ssize_t count;
    while ((count = transport_read(relay->local, buffer, BUFFER_SIZE, TASK_FOREVER, NULL)) > 0 &&
           transport_pass_on(relay->local, relay->local_leads ? HUNG_UP : 0, relay->link, buffer,
                             (size_t)count))
        ;
    if (count > 0) {
        /* The link is dead, but may still hold something to deliver. */
        shutdown(relay->local->fd, SHUT_RD);
        return;
    }
    if (count == 0 && !relay->local->aborted)
        relay->link->ops->end_writing(relay->link);
    relay->sent_all = true;
    relay->takes_no_more |= count < 0 || has_hung_up(relay->local->fd);
    leave_if_done(relay);
}

/* What the local side no longer takes is read all the same, since closing a TCP connection with
 * unread data would lose the last of what was sent on it. */
static void receive_all(struct relay *relay)
{
    auto_free char *buffer = xmalloc(BUFFER_SIZE);
    ssize_t count;
    while ((count = transport_read(relay->link, buffer, BUFFER_SIZE, TASK_FOREVER, NULL)) > 0) {
        if (relay->takes_no_more ||
            transport_pass_on(relay->link, HUNG_UP, relay->local, buffer, (size_t)count))
            continue;
        relay->takes_no_more = true;
        leave_if_done(relay);
    }
    if (count == 0) {
        shutdown(relay->local->fd, SHUT_WR);
        relay->takes_no_more = true;
        leave_if_done(relay);
        task_wait_fd(relay->link->fd, EV_READ, TASK_FOREVER);
    }
    transport_abort(relay->local);
    transport_abort(relay->link);
}

static void run_relay(struct transport *link, int fd, bool local_leads)
{
    auto_transport struct transport *local = transport_new(fd);
    struct relay relay = {.link = link, .local = local, .local_leads = local_leads};
    struct task_group sender = {0};
    task_group_start(&sender, send_all, &relay);
    receive_all(&relay);
    task_group_wait(&sender);
}

void cluster_stream_relay(struct transport *link, int fd)
{
    run_relay(link, fd, false);
}

static bool make_pair(int pair[2], struct error *err)
{
    if (fiber_room() == 0)
        return error_set(err, ERROR_UNAVAILABLE, "there are too many tasks (vm.max_map_count)");
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0 ||
           error_from_errno(err, "make a socket pair");
}

struct bridge {
    struct transport *link;
    int fd;
};

static void run_bridge(void *argument)
{
    auto_free struct bridge *bridge = argument;
    run_relay(bridge->link, bridge->fd, true);
    transport_free(bridge->link);
}

int cluster_stream_bridge(struct transport *link, struct error *err)
{
    int pair[2];
    if (!make_pair(pair, err)) {
        transport_free(link);
        return -1;
    }
    task_start(run_bridge, xmemdup(&(struct bridge){link, pair[0]}, sizeof(struct bridge)));
    return pair[1];
}

int cluster_stream_open(const char *where, const char *service, int64_t timeout_ms,
                        struct error *err)
{
    if (!peer_is_url(where))
        return stream_connect(where, timeout_ms, err);
    struct transport *link = link_open(where, service, timeout_ms, err);
    return link ? cluster_stream_bridge(link, err) : -1;
}

struct service {
    cluster_stream_handler *handle;
    void *context;
};

static void serve_local(int fd, void *argument)
{
    const struct service *service = argument;
    service->handle(fd, &peer_local, service->context);
}

struct visit {
    struct service service;
    struct peer peer;
    int fd;
};

static void run_visit(void *argument)
{
    auto_free struct visit *visit = argument;
    visit->service.handle(visit->fd, &visit->peer, visit->service.context);
}

int cluster_stream_start(cluster_stream_handler *handle, const struct peer *peer, void *context,
                         struct error *err)
{
    int pair[2];
    if (!make_pair(pair, err))
        return -1;
    struct visit visit = {{handle, context}, *peer, pair[1]};
    task_start(run_visit, xmemdup(&visit, sizeof(visit)));
    return pair[0];
}

bool cluster_stream_serve(const char *name, cluster_stream_handler *handle, void *context,
                          struct error *err)
{
    auto_free char *path = paths_in_home("run/%s.sock", name);
    int listener = stream_listen(path, err);
    if (listener < 0 || !layout_apply(path, err))
        return false;
    struct service *service = xmemdup(&(struct service){handle, context}, sizeof(*service));
    stream_serve(listener, serve_local, service);
    return true;
}
