#include "common/http/transport.h"

#include <event2/event_struct.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/loop/loop.h"

enum {
    /* A stream that is always ready would otherwise never let another task run. */
    CALLS_PER_TURN = 32,
    TRANSFER_MAX = 1 << 20,
    JOIN_BUFFER_SIZE = 64 << 10,
    STUCK_CHECK_MS = 5000,
};

static ssize_t plain_read(struct transport *transport, void *data, size_t size, short *wait_for)
{
    *wait_for = EV_READ;
    ssize_t count = recv(transport->fd, data, size, 0);
    transport->drained = count > 0 ? (size_t)count < size : count < 0 && errno == EAGAIN;
    return count;
}

static ssize_t plain_write(struct transport *transport, const struct iovec *parts, int count,
                           short *wait_for)
{
    *wait_for = EV_WRITE;
    if (count == 1)
        return send(transport->fd, parts->iov_base, parts->iov_len, MSG_NOSIGNAL);
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};
    return sendmsg(transport->fd, &message, MSG_NOSIGNAL);
}

static void plain_end_writing(struct transport *transport)
{
    shutdown(transport->fd, SHUT_WR);
}

static const struct transport_ops plain_ops = {plain_read, plain_write, plain_end_writing, NULL};

struct transport *transport_new(int fd)
{
    struct transport *transport = xnew(struct transport);
    transport->fd = fd;
    transport->ops = &plain_ops;
    return transport;
}

void transport_free(struct transport *transport)
{
    if (!transport)
        return;
    if (transport->ops->release)
        transport->ops->release(transport);
    if (transport->watch)
        event_free(transport->watch);
    close(transport->fd);
    free(transport->unread);
    free(transport);
}

static void share_the_loop(struct transport *transport)
{
    if (++transport->calls_since_wait < CALLS_PER_TURN)
        return;
    transport->calls_since_wait = 0;
    task_sleep(0);
}

static void wake_reader(int fd, short events, void *signal)
{
    (void)fd;
    (void)events;
    task_signal_notify(signal);
}

static void on_readable(int fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct transport *transport = argument;
    transport->drained = false;
    task_signal_notify(&transport->readable);
    /* Or it would fire in each turn until someone reads. */
    if (!transport->reader_waits) {
        event_del(transport->watch);
        transport->watching = false;
    }
}

static bool wait_for_input(struct transport *transport, int64_t timeout_ms)
{
    if (!transport->watch)
        transport->watch =
            event_new(loop_base(), transport->fd, EV_READ | EV_PERSIST, on_readable, transport);
    if (!transport->watching && (!transport->watch || event_add(transport->watch, NULL) < 0))
        return false;
    transport->watching = transport->reader_waits = true;
    bool woken = task_signal_wait(&transport->readable, timeout_ms);
    transport->reader_waits = false;
    return woken;
}

/* As task_wait_fd, but transport_refuse_reads ends it too. */
static bool wait_as_reader(struct transport *transport, short events, int64_t timeout_ms)
{
    if (!task_inside())
        return task_wait_fd(transport->fd, events, timeout_ms);
    if (events == EV_READ)
        return wait_for_input(transport, timeout_ms);
    struct event ready;
    event_assign(&ready, loop_base(), transport->fd, events, wake_reader, &transport->readable);
    bool woken = event_add(&ready, NULL) == 0 && task_signal_wait(&transport->readable, timeout_ms);
    event_del(&ready);
    return woken;
}

static bool is_local(const struct transport *transport)
{
    int domain = AF_UNIX;
    getsockopt(transport->fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof(domain)});
    return domain == AF_UNIX;
}

/* After a read or write has failed: waits until it is worth trying again, or fills the error. */
static bool await_retry(struct transport *transport, bool reading, short events, int64_t timeout_ms,
                        struct error *err)
{
    const char *action = reading ? "read" : "write";
    if (errno == EINTR)
        return true;
    if (errno != EAGAIN) {
        error_format(err, ERROR_UNAVAILABLE, "%s: %m", action);
        transport->broken |= !reading && !is_local(transport);
        return false;
    }
    transport->calls_since_wait = 0;
    bool ready = reading ? wait_as_reader(transport, events, timeout_ms)
                         : task_wait_fd(transport->fd, events, timeout_ms);
    return ready || error_set(err, ERROR_TIMEOUT, "timed out waiting to %s", action);
}

static bool may_read(const struct transport *transport, struct error *err)
{
    if (transport->aborted)
        return error_set(err, ERROR_UNAVAILABLE, "the connection was closed");
    return !transport->reads_refused || error_set(err, ERROR_CANCELLED, "reading was stopped");
}

static ssize_t take_unread(struct transport *transport, size_t size)
{
    transport->unread_at += size;
    transport->unread_size -= size;
    if (transport->unread_size == 0) {
        free(take_pointer(&transport->unread));
        transport->unread_at = 0;
    }
    return (ssize_t)size;
}

ssize_t transport_read(struct transport *transport, void *data, size_t size, int64_t timeout_ms,
                       struct error *err)
{
    share_the_loop(transport);
    int64_t deadline = deadline_after(timeout_ms);
    while (may_read(transport, err)) {
        if (transport->unread) {
            size = MIN(size, transport->unread_size);
            memcpy(data, transport->unread + transport->unread_at, size);
            return take_unread(transport, size);
        }
        short events = EV_READ;
        ssize_t count = -1;
        /* The wait ends at once if more has come after all. */
        if (transport->drained && !transport->state && timeout_ms != 0)
            errno = EAGAIN;
        else
            count = transport->ops->read(transport, data, size, &events);
        transport->drained &= count >= 0;
        if (count >= 0 || !await_retry(transport, true, events, deadline_left(deadline), err))
            return count;
    }
    return -1;
}

ssize_t transport_read_into(struct transport *transport, int pipe, size_t size, int64_t timeout_ms,
                            struct error *err)
{
    share_the_loop(transport);
    while (may_read(transport, err)) {
        ssize_t count = transport->unread
                            ? write(pipe, transport->unread + transport->unread_at,
                                    MIN(size, transport->unread_size))
                            : splice(transport->fd, NULL, pipe, NULL, size, SPLICE_F_NONBLOCK);
        if (count >= 0)
            return transport->unread ? take_unread(transport, (size_t)count) : count;
        if (!await_retry(transport, true, EV_READ, timeout_ms, err))
            break;
    }
    return -1;
}

void transport_unread(struct transport *transport, const void *data, size_t size)
{
    if (size == 0)
        return;
    char *joined = xmalloc(size + transport->unread_size);
    memcpy(joined, data, size);
    if (transport->unread)
        memcpy(joined + size, transport->unread + transport->unread_at, transport->unread_size);
    free(transport->unread);
    transport->unread = joined;
    transport->unread_at = 0;
    transport->unread_size += size;
}

void transport_refuse_reads(struct transport *transport, bool refuse)
{
    transport->reads_refused = refuse;
    task_signal_notify(&transport->readable);
}

bool transport_quiet(struct transport *transport)
{
    if (transport->unread || transport->aborted)
        return false;
    char byte;
    short events;
    ssize_t count = transport->ops->read(transport, &byte, 1, &events);
    if (count > 0)
        transport_unread(transport, &byte, 1);
    return count < 0 && errno == EAGAIN;
}

bool transport_write_parts(struct transport *transport, struct iovec *parts, int count,
                           int64_t timeout_ms, struct error *err)
{
    share_the_loop(transport);
    for (size_t written = 0;;) {
        for (; count > 0 && written >= parts->iov_len; parts++, count--)
            written -= parts->iov_len;
        if (count == 0)
            return true;
        *parts = (struct iovec){(char *)parts->iov_base + written, parts->iov_len - written};
        short events;
        ssize_t result = transport->ops->write(transport, parts, count, &events);
        if (result < 0 && !await_retry(transport, false, events, timeout_ms, err))
            return false;
        written = result < 0 ? 0 : (size_t)result;
    }
}

bool transport_write(struct transport *transport, const void *data, size_t size, int64_t timeout_ms,
                     struct error *err)
{
    struct iovec whole = {(void *)data, size};
    return transport_write_parts(transport, &whole, 1, timeout_ms, err);
}

bool transport_write_from(struct transport *transport, int source, off_t *offset, uint64_t size,
                          int64_t timeout_ms, struct error *err)
{
    while (size > 0) {
        share_the_loop(transport);
        size_t step = MIN(size, (uint64_t)TRANSFER_MAX);
        ssize_t count = offset ? sendfile(transport->fd, source, offset, step)
                               : splice(source, NULL, transport->fd, NULL, step, SPLICE_F_NONBLOCK);
        if (count == 0)
            return error_set(err, ERROR_INTERNAL, "the file ended early");
        if (count > 0)
            size -= (uint64_t)count;
        else if (!await_retry(transport, false, EV_WRITE, timeout_ms, err))
            return false;
    }
    return true;
}

void transport_abort(struct transport *transport)
{
    transport->aborted = true;
    shutdown(transport->fd, SHUT_RDWR);
}

struct passing {
    struct transport *from, *to;
    short gone;
};

static void end_if_abandoned(int fd, short events, void *argument)
{
    (void)fd, (void)events;
    const struct passing *passing = argument;
    struct pollfd source = {.fd = passing->from->fd};
    if (poll(&source, 1, 0) <= 0)
        return;
    if (passing->from->broken)
        source.revents |= POLLERR;
    if (source.revents & passing->gone) {
        transport_abort(passing->from);
        transport_abort(passing->to);
    }
}

bool transport_pass_on(struct transport *from, short gone, struct transport *to, const void *data,
                       size_t size)
{
    struct passing passing = {from, to, gone};
    struct event stuck;
    struct timeval interval = loop_interval(STUCK_CHECK_MS * time_scale());
    event_assign(&stuck, loop_base(), -1, EV_PERSIST, end_if_abandoned, &passing);
    event_add(&stuck, &interval);
    bool written = transport_write(to, data, size, TASK_FOREVER, NULL);
    event_del(&stuck);
    return written;
}

struct direction {
    struct transport *from, *to;
    uint64_t count;
};

static void copy_direction(void *argument)
{
    struct direction *way = argument;
    auto_free char *buffer = xmalloc(JOIN_BUFFER_SIZE);
    ssize_t count;
    while ((count = transport_read(way->from, buffer, JOIN_BUFFER_SIZE, TASK_FOREVER, NULL)) > 0) {
        /* What `to` sent before it stopped reading is still for the other direction to deliver. */
        if (!transport_pass_on(way->from, POLLERR, way->to, buffer, (size_t)count))
            return;
        way->count += (uint64_t)count;
    }
    if (count < 0)
        transport_abort(way->to);
    else
        way->to->ops->end_writing(way->to);
}

void transport_join(struct transport *a, struct transport *b, uint64_t counts[2])
{
    struct direction forth = {a, b, 0}, back = {b, a, 0};
    struct task_group group = {0};
    task_group_start(&group, copy_direction, &back);
    copy_direction(&forth);
    task_group_wait(&group);
    if (counts) {
        counts[0] = forth.count;
        counts[1] = back.count;
    }
}
