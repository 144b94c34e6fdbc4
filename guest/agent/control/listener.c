#include "guest/agent/control/listener.h"

#include <sys/socket.h>
/* After <sys/socket.h>, which it needs and does not include. */
#include <linux/vm_sockets.h>

#include "common/channel/channel.h"
#include "guest/agent/control/calls.h"
#include "guest/agent/control/port.h"
#include "guest/agent/envd/envd.h"

enum {
    BACKLOG = 1024,
    VSOCK_WINDOW = 1 << 20,
};

struct stream {
    LIST_ENTRY(stream) link;
    int host, local; /* `local` is -1 for envd */
};

static LIST_HEAD(, stream) streams;
static size_t stream_count;

int listener_open_vsock(struct error *err)
{
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = CHANNEL_VSOCK_PORT};
    uint64_t window = VSOCK_WINDOW;
    auto_close int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 ||
        setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_BUFFER_MAX_SIZE, &window, sizeof(window)) < 0 ||
        setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_BUFFER_SIZE, &window, sizeof(window)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, BACKLOG) < 0) {
        error_format_errno(err, "listen on vsock port %d", CHANNEL_VSOCK_PORT);
        return -1;
    }
    return take_fd(&fd);
}

/* A kernel with vsock's loopback transport would let the sandbox's own processes connect. */
static bool is_from_host(int fd)
{
    struct sockaddr_vm peer = {0};
    socklen_t size = sizeof(peer);
    return getpeername(fd, (struct sockaddr *)&peer, &size) == 0 &&
           (peer.svm_family != AF_VSOCK || peer.svm_cid == VMADDR_CID_HOST);
}

static bool admit(uint32_t port, struct transport **local, struct error *err)
{
    if (port > UINT16_MAX)
        return error_set(err, ERROR_INVALID, "%u is not a port", port);
    if (stream_count >= LISTENER_STREAMS_MAX)
        return error_set(err, ERROR_QUOTA, "the sandbox already has %d connections",
                         LISTENER_STREAMS_MAX);
    return port == CHANNEL_ENVD_PORT || (*local = port_dial((uint16_t)port, err));
}

static void serve_port(int fd, uint32_t port)
{
    struct error failure = {0};
    auto_transport struct transport *host = transport_new(fd);
    auto_transport struct transport *local = NULL;
    bool admitted = admit(port, &local, &failure);
    if (!channel_write_reply(fd, NULL, admitted ? NULL : &failure, TASK_FOREVER, NULL) || !admitted)
        return;

    struct stream stream = {.host = fd, .local = local ? local->fd : -1};
    LIST_INSERT_HEAD(&streams, &stream, link);
    stream_count++;
    if (local)
        transport_join(host, local, NULL);
    else
        envd_serve(take_pointer(&host));
    stream_count--;
    LIST_REMOVE(&stream, link);
}

static void serve_connection(int fd, void *context)
{
    (void)context;
    auto_close int connection = fd;
    if (!is_from_host(connection))
        return;
    auto_message Cube__ChannelOpen *open = stream_read_message(
        connection, &cube__channel_open__descriptor, CHANNEL_MESSAGE_MAX, TASK_FOREVER, NULL);
    if (open && open->port)
        serve_port(take_fd(&connection), open->port);
    else if (open)
        calls_serve(connection, open);
}

void listener_serve(int listener)
{
    stream_serve(listener, serve_connection, NULL);
}

void listener_disconnect_streams(void)
{
    const struct stream *stream;
    LIST_FOREACH (stream, &streams, link) {
        shutdown(stream->host, SHUT_RDWR);
        if (stream->local >= 0)
            shutdown(stream->local, SHUT_RDWR);
    }
}
