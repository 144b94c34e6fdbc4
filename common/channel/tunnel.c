#include "common/channel/tunnel.h"

#include "common/base/clock.h"
#include "common/cluster/stream.h"
#include "common/cluster/wire.h"

enum {
    HEADER_MAX = 256,
    HEADER_TIMEOUT_MS = 10000,
    LINK_TIMEOUT_MS = 5000,
};

static int receive_connection(int node, int64_t timeout_ms, struct error *err)
{
    char marker;
    int joined = -1;
    size_t count = 1;
    if (!stream_read_fds(node, &marker, 1, &joined, &count, timeout_ms, err))
        return -1;
    if (count != 1)
        error_format(err, ERROR_UNAVAILABLE, "the node passed no connection");
    return joined;
}

static int open_local(const char *path, const Cube__TunnelOpen *open, int64_t timeout_ms,
                      struct error *err)
{
    int64_t deadline = deadline_after(timeout_ms);
    auto_close int fd = stream_connect(path, timeout_ms, err);
    if (fd < 0 || !stream_write_message(fd, open, deadline_left(deadline), err)) {
        /* Not error_prefix: a refused connection here must not pass for a closed port. */
        error_format(err, ERROR_UNAVAILABLE, "the sandbox's node is not reachable at %s", path);
        return -1;
    }
    return channel_read_reply(fd, deadline_left(deadline), err)
               ? receive_connection(fd, deadline_left(deadline), err)
               : -1;
}

static struct transport *open_remote(const char *url, const Cube__TunnelOpen *open,
                                     int64_t timeout_ms, struct error *err)
{
    auto_transport struct transport *link =
        link_open(url, "tunnel", LINK_TIMEOUT_MS * time_scale(), err);
    auto_message Cube__ChannelReply *reply =
        link && wire_write_message(link, open, timeout_ms, err)
            ? wire_read_message(link, &cube__channel_reply__descriptor, CHANNEL_ERROR_MAX,
                                timeout_ms, err)
            : NULL;
    if (reply)
        return channel_check_reply(reply, err) ? take_pointer(&link) : NULL;
    error_format_prefix(err, "the sandbox's node is not reachable");
    err->code = ERROR_UNAVAILABLE;
    err->system_errno = link ? 0 : EHOSTUNREACH;
    return NULL;
}

struct transport *tunnel_open(const char *address, const char *sandbox_id, uint16_t port,
                              int64_t timeout_ms, struct error *err)
{
    Cube__TunnelOpen open = CUBE__TUNNEL_OPEN__INIT;
    open.sandbox_id = (char *)sandbox_id;
    open.port = port;
    if (peer_is_url(address))
        return open_remote(address, &open, timeout_ms, err);
    int fd = open_local(address, &open, timeout_ms, err);
    return fd < 0 ? NULL : transport_new(fd);
}

static int dial_asked(const Cube__TunnelOpen *open, tunnel_dialer *dial, void *context,
                      struct error *err)
{
    if (open->port > 0 && open->port <= UINT16_MAX)
        return dial(open->sandbox_id, (uint16_t)open->port, context, err);
    error_format(err, ERROR_INVALID, "%u is not a port", open->port);
    return -1;
}

void tunnel_serve(int fd, tunnel_dialer *dial, void *context)
{
    auto_close int client = fd;
    int64_t timeout_ms = HEADER_TIMEOUT_MS * time_scale();
    auto_message Cube__TunnelOpen *open =
        stream_read_message(client, &cube__tunnel_open__descriptor, HEADER_MAX, timeout_ms, NULL);
    if (!open)
        return;

    struct error err = {0};
    auto_close int joined = dial_asked(open, dial, context, &err);
    if (channel_write_reply(client, NULL, joined < 0 ? &err : NULL, timeout_ms, NULL) &&
        joined >= 0)
        stream_write_fds(client, "", 1, &joined, 1, timeout_ms, NULL);
}

void tunnel_relay(struct transport *link, int fd)
{
    auto_close int node = fd;
    int64_t timeout_ms = HEADER_TIMEOUT_MS * time_scale();
    auto_message Cube__TunnelOpen *open =
        wire_read_message(link, &cube__tunnel_open__descriptor, HEADER_MAX, timeout_ms, NULL);
    auto_message Cube__ChannelReply *reply =
        open && stream_write_message(node, open, timeout_ms, NULL)
            ? stream_read_message(node, &cube__channel_reply__descriptor, CHANNEL_ERROR_MAX,
                                  TASK_FOREVER, NULL)
            : NULL;
    if (!reply)
        return;
    struct error err;
    bool dialled = channel_check_reply(reply, &err);
    auto_close int joined = dialled ? receive_connection(node, TASK_FOREVER, &err) : -1;
    close_fd(&node);
    Cube__ChannelReply outcome = dialled && joined < 0 ? channel_reply_of(&err) : *reply;
    if (wire_write_message(link, &outcome, timeout_ms, NULL) && joined >= 0)
        cluster_stream_relay(link, take_fd(&joined));
}
