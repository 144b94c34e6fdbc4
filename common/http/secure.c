#include "common/http/secure.h"

#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/config/paths.h"
#include "common/http/engine/exchange.h"
#include "common/loop/stream.h"

struct listener {
    struct http_server *server;
    SSL_CTX *tls;
    char *chain_path, *key_path; /* NULL unless `tls` is ours, and made from these */
    struct timespec changed[2];
};

static struct listener *home_listener;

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

static bool load_again(struct listener *listener)
{
    struct error err;
    SSL_CTX *renewed = tls_server_context(listener->chain_path, listener->key_path, &err);
    if (!renewed) {
        log_warn("keeping the old certificate: %s", err.message);
        return false;
    }
    SSL_CTX_free(listener->tls);
    listener->tls = renewed;
    return true;
}

void http_server_reload_home_tls(void)
{
    if (home_listener && load_again(home_listener))
        log_info("loaded the certificate %s", home_listener->chain_path);
}

/* Takes up a renewed certificate. While only one of the two files is new, the old pair stays. */
static void follow_renewal(struct listener *listener)
{
    struct stat chain, key;
    if (!listener->chain_path || stat(listener->chain_path, &chain) < 0 ||
        stat(listener->key_path, &key) < 0)
        return;
    struct timespec changed[] = {chain.st_ctim, key.st_ctim};
    if (memcmp(changed, listener->changed, sizeof(changed)) == 0)
        return;
    memcpy(listener->changed, changed, sizeof(changed));
    load_again(listener);
}

/* The handshake is inside the connection's run so that it counts against the server's limit. */
static void accept_and_speak(struct http_connection *connection)
{
    struct listener *listener = connection->context;
    struct http_server *server = connection->server;
    struct error err;
    connection->context = server->context;
    follow_renewal(listener);
    if (tls_accept(connection->transport, listener->tls, server->limits.head_timeout_ms, &err))
        speak_as_agreed(connection);
    else
        log_debug("client %s: %s", connection->peer, err.message);
}

static void serve_socket(int fd, void *argument)
{
    struct listener *listener = argument;
    http_connection_run(listener->server, transport_new(fd), listener, accept_and_speak);
}

static bool start_listening(const struct listener *listener, const char *address, struct error *err)
{
    int fd = tcp_listen(address, err);
    if (fd < 0)
        return false;
    struct listener *kept = xmemdup(listener, sizeof(*listener));
    if (kept->chain_path)
        home_listener = kept;
    stream_serve(fd, serve_socket, kept);
    return true;
}

bool http_server_listen_tls(struct http_server *server, const char *address, SSL_CTX *tls,
                            struct error *err)
{
    return start_listening(&(struct listener){.server = server, .tls = tls}, address, err);
}

bool http_server_listen_home_tls(struct http_server *server, const char *address, struct error *err)
{
    struct listener listener = {.server = server,
                                .chain_path = paths_in_home("tls/server.pem"),
                                .key_path = paths_in_home("tls/server.key")};
    listener.tls = tls_server_context(listener.chain_path, listener.key_path, err);
    if (listener.tls && start_listening(&listener, address, err))
        return true;
    SSL_CTX_free(listener.tls);
    free(listener.chain_path);
    free(listener.key_path);
    return false;
}
