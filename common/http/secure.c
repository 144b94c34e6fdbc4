#include "common/http/secure.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/config/paths.h"
#include "common/http/engine/exchange.h"
#include "common/loop/stream.h"

struct listener {
    struct http_server *server;
    SSL_CTX *tls;
};

static void speak_as_agreed(struct http_connection *connection)
{
    const unsigned char *protocol;
    unsigned length;
    SSL_get0_alpn_selected(tls_session(connection->transport), &protocol, &length);
    if (length == 2 && memcmp(protocol, "h2", 2) == 0)
        http2_speak(connection);
    else
        http1_speak(connection);
}

void http_server_serve_tls(struct http_server *server, struct transport *transport, void *context)
{
    http_connection_run(server, transport, context, speak_as_agreed);
}

/* The handshake is inside the connection's run so that it counts against the server's limit. */
static void accept_and_speak(struct http_connection *connection)
{
    SSL_CTX *tls = connection->context;
    struct error err;
    connection->context = connection->server->context;
    if (tls_accept(connection->transport, tls, connection->server->limits.head_timeout_ms, &err))
        speak_as_agreed(connection);
    else
        log_debug("client %s: %s", connection->peer, err.message);
}

static void serve_socket(int fd, void *argument)
{
    const struct listener *listener = argument;
    http_connection_run(listener->server, transport_new(fd), listener->tls, accept_and_speak);
}

bool http_server_listen_tls(struct http_server *server, const char *address, SSL_CTX *tls,
                            struct error *err)
{
    int fd = tcp_listen(address, err);
    if (fd < 0)
        return false;
    struct listener listener = {server, tls};
    stream_serve(fd, serve_socket, xmemdup(&listener, sizeof(listener)));
    return true;
}

bool http_server_listen_home_tls(struct http_server *server, const char *address, struct error *err)
{
    auto_free char *chain = paths_in_home("tls/server.pem");
    auto_free char *key = paths_in_home("tls/server.key");
    SSL_CTX *tls = tls_server_context(chain, key, err);
    if (tls && http_server_listen_tls(server, address, tls, err))
        return true;
    SSL_CTX_free(tls);
    return false;
}
