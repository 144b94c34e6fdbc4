#include "vswitch/usermode/stack.h"

#include <fcntl.h>
#include <poll.h>
#include <slirp/libslirp.h>
#include <string.h>
#include <sys/uio.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/loop/stream.h"
#include "common/net/guest.h"
#include "common/net/range.h"
#include "vswitch/usermode/cell.h"
#include "vswitch/usermode/packet.h"

enum {
    LISTENERS_MAX = 256,
    FRAMES_PER_TURN = 64,
    START_TIMEOUT_MS = 30000,
    /* Where libslirp's own sockets are, so that none takes a destination's port. */
    OUTBOUND_ADDRESS = INADDR_LOOPBACK + 1,
};

struct listener {
    int fd;
    struct flow_key key;
    int64_t used_ns;
};

struct stack {
    int peer;
    struct cell_wire wire;
    Slirp *slirp;
    struct listener listeners[LISTENERS_MAX];
    size_t listener_count;
    struct pollfd *polled;
    size_t polled_count;
};

static const struct {
    int slirp;
    short poll;
} events[] = {
    {SLIRP_POLL_IN, POLLIN},   {SLIRP_POLL_OUT, POLLOUT}, {SLIRP_POLL_PRI, POLLPRI},
    {SLIRP_POLL_ERR, POLLERR}, {SLIRP_POLL_HUP, POLLHUP},
};

static int add_polled(int fd, int wanted, void *context)
{
    struct stack *stack = context;
    struct pollfd entry = {.fd = fd};
    for (size_t i = 0; i < ARRAY_SIZE(events); i++)
        entry.events |= wanted & events[i].slirp ? events[i].poll : 0;
    array_append(stack->polled, stack->polled_count, entry);
    return (int)stack->polled_count - 1;
}

static int get_polled(int index, void *context)
{
    const struct stack *stack = context;
    int seen = 0;
    for (size_t i = 0; i < ARRAY_SIZE(events); i++)
        seen |= stack->polled[index].revents & events[i].poll ? events[i].slirp : 0;
    return seen;
}

/* A frame that finds no room is lost, as on a wire. */
static ssize_t send_frame(const void *frame, size_t size, void *context)
{
    static const struct virtio_net_hdr_v1 plain;
    const struct stack *stack = context;
    const struct iovec parts[] = {{(void *)&plain, stack->wire.header_size}, {(void *)frame, size}};
    (void)!writev(stack->wire.fd, parts, ARRAY_SIZE(parts));
    return (ssize_t)size;
}

static int64_t read_clock(void *context)
{
    (void)context;
    return clock_monotonic_ns();
}

static void ignore_fault(const char *message, void *context)
{
    (void)message, (void)context;
}

static void ignore_fd(int fd, void *context)
{
    (void)fd, (void)context;
}

static void ignore_news(void *context)
{
    (void)context;
}

/* Timers are for IPv6 alone. */
static Slirp *new_slirp(struct stack *stack)
{
    static const SlirpCb callbacks = {
        .send_packet = send_frame,
        .guest_error = ignore_fault,
        .clock_get_ns = read_clock,
        .register_poll_fd = ignore_fd,
        .unregister_poll_fd = ignore_fd,
        .notify = ignore_news,
    };
    static struct sockaddr_in outbound;
    outbound = address_socket(OUTBOUND_ADDRESS, 0);
    uint32_t mask = UINT32_MAX << (32 - GUEST_PREFIX_LENGTH);
    const SlirpConfig config = {
        .version = 4,
        .in_enabled = true,
        .vnetwork = {htonl(GUEST_GATEWAY & mask)},
        .vnetmask = {htonl(mask)},
        .vhost = {htonl(GUEST_GATEWAY)},
        .if_mtu = GUEST_MTU,
        .if_mru = GUEST_MTU,
        .outbound_addr = &outbound,
        .disable_dns = true,
        .disable_dhcp = true,
    };
    return slirp_new(&config, &callbacks, stack);
}

/* libslirp takes the gateway to mean loopback. */
static int bind_destination(const struct flow_key *key)
{
    bool tcp = key->protocol == IPPROTO_TCP;
    uint32_t remote = ntohl(key->remote);
    struct sockaddr_in address =
        address_socket(remote == GUEST_GATEWAY ? INADDR_LOOPBACK : remote, ntohs(key->remote_port));
    auto_close int fd = socket(AF_INET, (tcp ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){tcp}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        (tcp && listen(fd, SOMAXCONN) < 0))
        return -1;
    return take_fd(&fd);
}

static void hand_over(const struct stack *stack, const struct flow_key *key, int fd)
{
    stream_write_fds(stack->peer, key, sizeof(*key), &fd, 1, TASK_FOREVER, NULL);
    close(fd);
}

static void accept_all(const struct stack *stack, const struct listener *listener)
{
    for (int fd; (fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK)) >= 0;)
        hand_over(stack, &listener->key, fd);
}

/* When all places are taken, the listener that was dialled longest ago makes way. */
static void expect_connection(struct stack *stack, const struct flow_key *key)
{
    struct listener *oldest = stack->listeners;
    for (size_t i = 0; i < stack->listener_count; i++) {
        struct listener *listener = &stack->listeners[i];
        if (memcmp(&listener->key, key, sizeof(*key)) == 0) {
            listener->used_ns = clock_monotonic_ns();
            return;
        }
        if (listener->used_ns < oldest->used_ns)
            oldest = listener;
    }
    int fd = bind_destination(key);
    if (fd < 0)
        return;
    if (stack->listener_count < LISTENERS_MAX) {
        oldest = &stack->listeners[stack->listener_count++];
    } else {
        accept_all(stack, oldest);
        close(oldest->fd);
    }
    *oldest = (struct listener){fd, *key, clock_monotonic_ns()};
}

static void take_frame(struct stack *stack, uint8_t *data, size_t size)
{
    struct flow_key key;
    enum packet_kind kind = packet_prepare(data, size, stack->wire.header_size, &key);
    if (kind == PACKET_OPENS_TCP)
        expect_connection(stack, &key);
    /* Binding fails for as long as the switch keeps the socket that it was given before. */
    int fd = kind == PACKET_UDP ? bind_destination(&key) : -1;
    if (fd >= 0)
        hand_over(stack, &key, fd);
    if (kind != PACKET_UNWANTED)
        slirp_input(stack->slirp, data + stack->wire.header_size,
                    (int)(size - stack->wire.header_size));
}

static void take_frames(struct stack *stack)
{
    static uint8_t data[PACKET_SIZE_MAX];
    ssize_t size;
    for (int i = 0; i < FRAMES_PER_TURN && (size = read(stack->wire.fd, data, sizeof(data))) > 0;
         i++)
        take_frame(stack, data, (size_t)size);
}

/* The switch sends nothing more, so a readable connection is a closed one. */
static void run(struct stack *stack)
{
    for (;;) {
        stack->polled_count = 0;
        for (size_t i = 0; i < stack->listener_count; i++)
            add_polled(stack->listeners[i].fd, SLIRP_POLL_IN, stack);
        int peer = add_polled(stack->peer, SLIRP_POLL_IN, stack);
        int wire = add_polled(stack->wire.fd, SLIRP_POLL_IN, stack);
        uint32_t timeout_ms = INT32_MAX;
        slirp_pollfds_fill(stack->slirp, &timeout_ms, add_polled, stack);
        bool failed = poll(stack->polled, stack->polled_count, (int)timeout_ms) < 0;
        if (stack->polled[peer].revents || stack->polled[wire].revents & POLLHUP)
            return;
        slirp_pollfds_poll(stack->slirp, failed, get_polled, stack);
        for (size_t i = 0; i < stack->listener_count; i++)
            if (stack->polled[i].revents)
                accept_all(stack, &stack->listeners[i]);
        if (stack->polled[wire].revents)
            take_frames(stack);
    }
}

static _Noreturn void serve(int peer, int frames)
{
    static struct stack stack;
    stack.peer = peer;
    struct error err = {0};
    pid_t pid;
    bool ready = stream_read(peer, &pid, sizeof(pid), TASK_FOREVER, &err) &&
                 cell_enter(pid, frames, &stack.wire, &err) &&
                 ((stack.slirp = new_slirp(&stack)) ||
                  error_set(&err, ERROR_INTERNAL, "libslirp refuses its settings")) &&
                 cell_filter(&err);
    if (stream_write(peer, &err, sizeof(err), TASK_FOREVER, NULL) && ready)
        run(&stack);
    _exit(!ready);
}

int stack_start(int frames, struct error *err)
{
    /* Nothing of ours may have the number that the frames would have had. */
    auto_close int wire = fcntl(frames, F_GETFD) < 0 ? -1 : frames;
    int pair[2];
    pid_t child =
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0 ? -1 : fork();
    if (child < 0) {
        error_format_errno(err, "start the network stack");
        return -1;
    }
    if (child == 0) {
        for (int fd = STDERR_FILENO + 1; fd <= pair[1]; fd++)
            if (fd != wire && fd != pair[1])
                close(fd);
        serve(pair[1], wire);
    }
    close(pair[1]);
    return pair[0];
}

bool stack_connect(int stack, pid_t pid, struct error *err)
{
    int64_t timeout_ms = START_TIMEOUT_MS * time_scale();
    struct error outcome;
    if (!stream_write(stack, &pid, sizeof(pid), timeout_ms, err) ||
        !stream_read(stack, &outcome, sizeof(outcome), timeout_ms, err))
        return error_prefix(err, "start the network stack");
    return !outcome.code || error_set(err, outcome.code, "%s", outcome.message);
}
