#include "common/http/server.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/http/engine/exchange.h"
#include "common/loop/stream.h"

static const struct http_limits defaults = {
    .head_timeout_ms = 15000,
    .idle_timeout_ms = 600000,
    .stall_timeout_ms = 300000,
    .connections = 8192,
    .requests = HTTP_REQUESTS_DEFAULT,
    .memory = 512 * MIB,
    .surplus = ROOM_SURPLUS_MAX,
};

static int64_t timeout_or(int64_t chosen, int64_t fallback)
{
    return chosen == TASK_FOREVER ? chosen : (chosen ? chosen : fallback) * time_scale();
}

struct http_server *http_server_new(http_handler *handler, void *context,
                                    const struct http_limits *limits)
{
    if (!limits)
        limits = &defaults;
    struct http_server *server = xnew(struct http_server);
    server->handler = handler;
    server->context = context;
    server->limits = (struct http_limits){
        .head_timeout_ms = timeout_or(limits->head_timeout_ms, defaults.head_timeout_ms),
        .idle_timeout_ms = timeout_or(limits->idle_timeout_ms, defaults.idle_timeout_ms),
        .stall_timeout_ms = timeout_or(limits->stall_timeout_ms, defaults.stall_timeout_ms),
        .connections = limits->connections ? limits->connections : defaults.connections,
        .requests = limits->requests ? limits->requests : defaults.requests,
        .memory = limits->memory ? limits->memory : defaults.memory,
        .surplus = limits->surplus ? limits->surplus : defaults.surplus,
    };
    room_init(&server->room);
    return server;
}

void http_server_free(struct http_server *server)
{
    room_clear(&server->room);
    free(server);
}

void http_connection_run(struct http_server *server, struct transport *transport, void *context,
                         void (*speak)(struct http_connection *))
{
    struct http_connection connection = {
        .server = server, .transport = transport, .context = context ? context : server->context};
    tcp_peer(transport->fd, connection.peer);
    if (room_enter(&connection)) {
        speak(&connection);
        if (connection.attachment)
            connection.release_attachment(connection.attachment);
        room_leave(&connection);
    }
    transport_free(transport);
}

void http_server_serve(struct http_server *server, struct transport *transport, void *context)
{
    http_connection_run(server, transport, context, http1_speak);
}

static void serve_socket(int fd, void *server)
{
    http_server_serve(server, transport_new(fd), NULL);
}

void http_server_accept(struct http_server *server, int listener)
{
    stream_serve(listener, serve_socket, server);
}

bool http_server_listen(struct http_server *server, const char *address, struct error *err)
{
    int listener = tcp_listen(address, err);
    if (listener < 0)
        return false;
    http_server_accept(server, listener);
    return true;
}
