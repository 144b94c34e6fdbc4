#include "common/loop/stream.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/rate.h"
#include "common/base/text.h"
#include "common/loop/fiber.h"

#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83
#endif

enum {
    BACKLOG_RETRY_MS = 2,
    BACKLOG_RETRY_MAX_MS = 250,
    ACCEPT_RETRY_MS = 100,
    ACCEPT_BATCH = 1024,
};

static bool expects_crowds;
static int spare_fd = -1;

/* A path too long for an address is reached through *folder, which the caller closes. */
static bool address_of(const char *path, struct sockaddr_un *address, int *folder)
{
    address->sun_family = AF_UNIX;
    if (text_copy(address->sun_path, sizeof(address->sun_path), path))
        return true;
    const char *name = strrchr(path, '/');
    auto_free char *parent = xstrndup(path, name ? (size_t)(name - path) : 0);
    *folder = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (*folder < 0 || !name)
        return false;
    errno = ENAMETOOLONG;
    return text_format(address->sun_path, sizeof(address->sun_path), "/proc/self/fd/%d%s", *folder,
                       name);
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int stream_listen(const char *path, struct error *err)
{
    struct sockaddr_un address;
    auto_close int folder = -1;
    unlink(path);
    auto_close int fd = new_socket();
    if (fd < 0 || !address_of(path, &address, &folder) ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0) {
        error_format_errno(err, "listen on %s", path);
        return -1;
    }
    return take_fd(&fd);
}

/* Takes over the socket, which may be -1. */
static int connect_socket(int socket, const char *path, int64_t timeout_ms, struct error *err)
{
    struct sockaddr_un address;
    auto_close int folder = -1;
    auto_close int fd = socket;
    int64_t deadline = deadline_after(timeout_ms), pause_ms = BACKLOG_RETRY_MS;
    while (fd >= 0 && address_of(path, &address, &folder)) {
        if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
            return take_fd(&fd);
        if (errno != EAGAIN)
            break;
        errno = ETIMEDOUT;
        if (deadline_left(deadline) == 0)
            break;
        close_fd(&folder);
        /* Or a crowd that waits for a guest which accepts nobody would keep the loop busy. */
        task_sleep(pause_ms);
        pause_ms = MIN(pause_ms * 2, BACKLOG_RETRY_MAX_MS);
    }
    error_format_errno(err, "connect to %s", path);
    if (err && (errno == ENOENT || errno == ECONNREFUSED))
        err->code = ERROR_UNAVAILABLE;
    return -1;
}

int stream_connect(const char *path, int64_t timeout_ms, struct error *err)
{
    return connect_socket(new_socket(), path, timeout_ms, err);
}

int stream_connect_untrusted(const char *path, int64_t timeout_ms, struct error *err)
{
    int fd = new_socket();
    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_PASSRIGHTS, &(int){0}, sizeof(int));
    return connect_socket(fd, path, timeout_ms, err);
}

struct service {
    int fd;
    void (*serve)(int fd, void *context);
    void *context;
};

static void serve_connection(void *argument)
{
    auto_free struct service *connection = argument;
    connection->serve(connection->fd, connection->context);
}

static void keep_spare(void)
{
    if (expects_crowds && spare_fd < 0)
        spare_fd = eventfd(0, EFD_CLOEXEC);
}

void stream_expect_crowds(void)
{
    expects_crowds = true;
    keep_spare();
}

static void note_refusal(int cause)
{
    static struct rate rate;
    if (rate_take(&rate, 1, clock_monotonic_ns()))
        log_warn("cannot accept a connection: %s", strerror(cause));
}

/* Left in the backlog, its client would wait with no word. Returns as accept_one. */
static int turn_away(int listener)
{
    close_fd(&spare_fd);
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    int failure = fd < 0 ? errno : 0;
    close_fd(&fd);
    keep_spare();
    if (!failure)
        note_refusal(EMFILE);
    return failure;
}

/* 0 if a connection was dealt with, or else an errno. */
static int accept_one(const struct service *listener)
{
    struct service connection = *listener;
    keep_spare();
    connection.fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (connection.fd < 0)
        return errno == EMFILE && spare_fd >= 0 ? turn_away(listener->fd) : errno;
    if (fiber_room() > 0) {
        task_start(serve_connection, xmemdup(&connection, sizeof(connection)));
    } else {
        note_refusal(ENOMEM);
        close(connection.fd);
    }
    return 0;
}

static void accept_connections(void *argument)
{
    auto_free struct service *listener = argument;
    for (;;) {
        task_wait_fd(listener->fd, EV_READ, TASK_FOREVER);
        int failure = 0;
        for (int left = expects_crowds ? ACCEPT_BATCH : 1; left > 0 && !failure; left--)
            failure = accept_one(listener);
        if (failure == EBADF || failure == EINVAL || failure == ENOTSOCK)
            return;
        if (failure && failure != EAGAIN && failure != EINTR && failure != ECONNABORTED) {
            note_refusal(failure);
            task_sleep(ACCEPT_RETRY_MS);
        }
    }
}

void stream_serve(int listener, void (*serve)(int fd, void *context), void *context)
{
    struct service service = {listener, serve, context};
    task_start(accept_connections, xmemdup(&service, sizeof(service)));
}

/* After a read or write has failed: waits until it is worth trying again, or fills the error. */
static bool await_retry(int fd, short direction, int64_t deadline, struct error *err)
{
    const char *action = direction == EV_READ ? "read" : "write";
    if (errno == EINTR)
        return true;
    if (errno == EAGAIN)
        return task_wait_fd(fd, direction, deadline_left(deadline)) ||
               error_set(err, ERROR_TIMEOUT, "timed out waiting to %s", action);
    error_format_errno(err, "%s", action);
    if (err && (errno == EPIPE || errno == ECONNRESET || errno == ENOTCONN))
        err->code = ERROR_UNAVAILABLE;
    return false;
}

static bool closed_early(struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "the connection was closed");
}

ssize_t stream_read_some(int fd, void *data, size_t size, int64_t timeout_ms, struct error *err)
{
    int64_t deadline = deadline_after(timeout_ms);
    ssize_t count;
    while ((count = read(fd, data, size)) < 0 && await_retry(fd, EV_READ, deadline, err))
        ;
    return count;
}

bool stream_read(int fd, void *data, size_t size, int64_t timeout_ms, struct error *err)
{
    int64_t deadline = deadline_after(timeout_ms);
    for (size_t done = 0; done < size;) {
        ssize_t count =
            stream_read_some(fd, (char *)data + done, size - done, deadline_left(deadline), err);
        if (count <= 0)
            return count < 0 ? false : closed_early(err);
        done += (size_t)count;
    }
    return true;
}

bool stream_write(int fd, const void *data, size_t size, int64_t timeout_ms, struct error *err)
{
    int64_t deadline = deadline_after(timeout_ms);
    for (size_t done = 0; done < size;) {
        const char *rest = (const char *)data + done;
        ssize_t count = send(fd, rest, size - done, MSG_NOSIGNAL);
        if (count < 0 && errno == ENOTSOCK)
            count = write(fd, rest, size - done);
        if (count >= 0)
            done += (size_t)count;
        else if (!await_retry(fd, EV_WRITE, deadline, err))
            return false;
    }
    return true;
}

bool stream_write_message(int fd, const void *message, int64_t timeout_ms, struct error *err)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    uint32_t length = htonl((uint32_t)size);
    auto_free uint8_t *frame = xmalloc(sizeof(length) + size);
    protobuf_c_message_pack(message, mempcpy(frame, &length, sizeof(length)));
    return stream_write(fd, frame, sizeof(length) + size, timeout_ms, err);
}

bool stream_message_fits(const ProtobufCMessageDescriptor *type, size_t size, size_t max_size,
                         struct error *err)
{
    return size <= max_size ||
           error_set(err, ERROR_TOO_LARGE, "a %s of %zu bytes is over the limit of %zu",
                     type->short_name, size, max_size);
}

void *stream_read_message(int fd, const ProtobufCMessageDescriptor *type, size_t max_size,
                          int64_t timeout_ms, struct error *err)
{
    int64_t deadline = deadline_after(timeout_ms);
    uint32_t length;
    if (!stream_read(fd, &length, sizeof(length), timeout_ms, err))
        return NULL;
    size_t size = ntohl(length);
    if (!stream_message_fits(type, size, max_size, err))
        return NULL;
    auto_free uint8_t *data = xmalloc(size);
    if (!stream_read(fd, data, size, deadline_left(deadline), err))
        return NULL;
    void *message = message_unpack(type, data, size);
    if (!message)
        error_format(err, ERROR_INVALID, "malformed %s", type->short_name);
    return message;
}

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(STREAM_FDS_MAX * sizeof(int))];
};

bool stream_write_fds(int fd, const void *data, size_t size, const int *fds, size_t fd_count,
                      int64_t timeout_ms, struct error *err)
{
    if (fd_count == 0)
        return stream_write(fd, data, size, timeout_ms, err);
    if (fd_count > STREAM_FDS_MAX)
        return error_set(err, ERROR_TOO_LARGE, "cannot pass over %d descriptors", STREAM_FDS_MAX);
    union rights rights = {.space = {0}};
    rights.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
    rights.header.cmsg_level = SOL_SOCKET;
    rights.header.cmsg_type = SCM_RIGHTS;
    memcpy(rights.space + CMSG_LEN(0), fds, fd_count * sizeof(int));
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, size},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = CMSG_SPACE(fd_count * sizeof(int))};
    int64_t deadline = deadline_after(timeout_ms);
    ssize_t count;
    while ((count = sendmsg(fd, &message, MSG_NOSIGNAL)) < 0)
        if (!await_retry(fd, EV_WRITE, deadline, err))
            return false;
    return stream_write(fd, (const char *)data + count, size - (size_t)count,
                        deadline_left(deadline), err);
}

bool stream_read_fds(int fd, void *data, size_t size, int *fds, size_t *fd_count,
                     int64_t timeout_ms, struct error *err)
{
    union rights rights;
    size_t room = MIN(*fd_count, (size_t)STREAM_FDS_MAX);
    struct msghdr message = {.msg_iov = &(struct iovec){data, size},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = CMSG_LEN(room * sizeof(int))};
    *fd_count = 0;
    int64_t deadline = deadline_after(timeout_ms);
    ssize_t count;
    while ((count = recvmsg(fd, &message, MSG_CMSG_CLOEXEC)) < 0)
        if (!await_retry(fd, EV_READ, deadline, err))
            return false;
    if (CMSG_FIRSTHDR(&message) && rights.header.cmsg_type == SCM_RIGHTS) {
        *fd_count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds, rights.space + CMSG_LEN(0), *fd_count * sizeof(int));
    }
    if (message.msg_flags & MSG_CTRUNC)
        error_format(err, ERROR_UNAVAILABLE, "no room for the descriptors that were passed");
    else if (stream_read(fd, (char *)data + count, size - (size_t)count, deadline_left(deadline),
                         err))
        return true;
    while (*fd_count)
        close(fds[--*fd_count]);
    return false;
}
