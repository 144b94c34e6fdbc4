#include "common/channel/tunnel.h"

#include "common/base/clock.h"

enum {
    HEADER_MAX = 256,
    HEADER_TIMEOUT_MS = 10000
};

int tunnel_open(const char *path, const char *sandbox_id, uint16_t port, int64_t timeout_ms,
                struct error *err)
{
    int64_t deadline = deadline_after(timeout_ms);
    Cube__TunnelOpen open = CUBE__TUNNEL_OPEN__INIT;
    open.sandbox_id = (char *)sandbox_id;
    open.port = port;

    auto_close int fd = stream_connect(path, timeout_ms, err);
    if (fd < 0 || !stream_write_message(fd, &open, deadline_left(deadline), err)) {
        /* Not error_prefix: a refused connection here must not pass for a closed port. */
        error_format(err, ERROR_UNAVAILABLE, "the sandbox's node is not reachable at %s", path);
        return -1;
    }
    if (!channel_read_reply(fd, deadline_left(deadline), err))
        return -1;

    char marker;
    int joined = -1;
    size_t count = 1;
    if (!stream_read_fds(fd, &marker, 1, &joined, &count, deadline_left(deadline), err))
        return -1;
    if (count != 1)
        error_format(err, ERROR_UNAVAILABLE, "the node passed no connection");
    return joined;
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
    auto_close int joined = -1;
    if (open->port == 0 || open->port > UINT16_MAX)
        error_format(&err, ERROR_INVALID, "%u is not a port", open->port);
    else
        joined = dial(open->sandbox_id, (uint16_t)open->port, context, &err);

    if (channel_write_reply(client, NULL, joined < 0 ? &err : NULL, timeout_ms, NULL) &&
        joined >= 0)
        stream_write_fds(client, "", 1, &joined, 1, timeout_ms, NULL);
}
