#include "common/tls/session.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <sys/socket.h>

#include "common/base/alloc.h"

enum {
    RECORD_SIZE = 16 << 10
};

/* What HTTP/2 allows under TLS 1.2. */
static const char ciphers[] = "ECDHE+AESGCM:ECDHE+CHACHA20";
static const unsigned char protocols[] = "\x02h2\x08http/1.1";

struct session {
    SSL *ssl;
    int fd;
    bool at_end;
    char *early; /* bytes that were read from the socket before the session began */
    size_t early_at, early_end;
};

static const char *last_reason(void)
{
    unsigned long code = ERR_get_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    return reason ? reason : "the connection was closed";
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context)
        abort();
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(context, 1);
    return context;
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_size, void *unused)
{
    (void)ssl;
    (void)unused;
    int result = SSL_select_next_proto((unsigned char **)chosen, length, protocols,
                                       sizeof(protocols) - 1, offered, offered_size);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

static SSL_CTX *unusable(SSL_CTX *context, const char *what, const char *path, struct error *err)
{
    error_format(err, ERROR_INVALID, "load the %s %s: %s", what, path, last_reason());
    SSL_CTX_free(context);
    return NULL;
}

SSL_CTX *tls_server_context(const char *chain_path, const char *key_path, struct error *err)
{
    SSL_CTX *context = new_context(TLS_server_method());
    SSL_CTX_set_cipher_list(context, ciphers);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    /* Tickets resume sessions with no memory of ours. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    if (chain_path && SSL_CTX_use_certificate_chain_file(context, chain_path) != 1)
        return unusable(context, "certificate", chain_path, err);
    if (key_path && (SSL_CTX_use_PrivateKey_file(context, key_path, SSL_FILETYPE_PEM) != 1 ||
                     SSL_CTX_check_private_key(context) != 1))
        return unusable(context, "key", key_path, err);
    return context;
}

SSL_CTX *tls_client_context(const char *ca_path, struct error *err)
{
    SSL_CTX *context = new_context(TLS_client_method());
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_default_verify_paths(context);
    if (ca_path && SSL_CTX_load_verify_file(context, ca_path) != 1)
        return unusable(context, "authorities in", ca_path, err);
    return context;
}

SSL_CTX *tls_mutual_context(void)
{
    SSL_CTX *context = new_context(TLS_method());
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_clear_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    /* A resumed session would outlive its certificate. */
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    return context;
}

/* OpenSSL's own socket BIO would raise SIGPIPE, and knows nothing of bytes that were put back. */

static int socket_read(BIO *bio, char *data, int size)
{
    struct session *session = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    if (session->early_at < session->early_end) {
        size_t count = MIN((size_t)size, session->early_end - session->early_at);
        memcpy(data, session->early + session->early_at, count);
        session->early_at += count;
        return (int)count;
    }
    ssize_t count = recv(session->fd, data, (size_t)size, 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        BIO_set_retry_read(bio);
    session->at_end = count == 0;
    return (int)count;
}

static int socket_write(BIO *bio, const char *data, int size)
{
    struct session *session = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    ssize_t count = send(session->fd, data, (size_t)size, MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        BIO_set_retry_write(bio);
    return (int)count;
}

static long socket_control(BIO *bio, int command, long number, void *pointer)
{
    (void)number;
    (void)pointer;
    struct session *session = BIO_get_data(bio);
    return command == BIO_CTRL_FLUSH || (command == BIO_CTRL_EOF && session->at_end);
}

static BIO *new_socket_bio(struct session *session)
{
    static BIO_METHOD *method;
    if (!method) {
        method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "transport");
        BIO_meth_set_read(method, socket_read);
        BIO_meth_set_write(method, socket_write);
        BIO_meth_set_ctrl(method, socket_control);
    }
    BIO *bio = BIO_new(method);
    BIO_set_data(bio, session);
    BIO_set_init(bio, 1);
    return bio;
}

SSL *tls_session(const struct transport *transport)
{
    return ((const struct session *)transport->state)->ssl;
}

/* Turns what an SSL call returned into the terms of transport_ops. */
static ssize_t outcome(SSL *ssl, int result, short *wait_for)
{
    *wait_for = EV_READ;
    if (result > 0)
        return result;
    int failure = SSL_get_error(ssl, result);
    if (failure == SSL_ERROR_ZERO_RETURN)
        return 0;
    if (failure == SSL_ERROR_WANT_WRITE)
        *wait_for = EV_WRITE;
    if (failure == SSL_ERROR_WANT_READ || failure == SSL_ERROR_WANT_WRITE)
        errno = EAGAIN;
    else
        errno = failure == SSL_ERROR_SYSCALL ? ECONNRESET : EPROTO;
    return -1;
}

static ssize_t session_read(struct transport *transport, void *data, size_t size, short *wait_for)
{
    SSL *ssl = tls_session(transport);
    ERR_clear_error();
    return outcome(ssl, SSL_read(ssl, data, (int)MIN(size, (size_t)RECORD_SIZE)), wait_for);
}

static ssize_t session_write(struct transport *transport, const struct iovec *parts, int count,
                             short *wait_for)
{
    /* Small parts share a record. */
    char gathered[RECORD_SIZE];
    const void *data = parts[0].iov_base;
    size_t size = MIN(parts[0].iov_len, sizeof(gathered));
    if (count > 1 && size < sizeof(gathered)) {
        data = gathered;
        size = 0;
        for (int i = 0; i < count; i++) {
            size_t step = MIN(parts[i].iov_len, sizeof(gathered) - size);
            if (step)
                memcpy(gathered + size, parts[i].iov_base, step);
            size += step;
        }
    }
    SSL *ssl = tls_session(transport);
    ERR_clear_error();
    ssize_t written = outcome(ssl, SSL_write(ssl, data, (int)size), wait_for);
    if (written == 0)
        errno = EPIPE;
    return written ? written : -1;
}

static void session_end_writing(struct transport *transport)
{
    SSL_shutdown(tls_session(transport));
    ERR_clear_error();
    shutdown(transport->fd, SHUT_WR);
}

static void session_release(struct transport *transport)
{
    struct session *session = transport->state;
    if (!transport->aborted && SSL_is_init_finished(session->ssl))
        session_end_writing(transport);
    SSL_free(session->ssl);
    free(session->early);
    free(session);
}

static SSL *attach(struct transport *transport, SSL_CTX *context)
{
    static const struct transport_ops ops = {session_read, session_write, session_end_writing,
                                             session_release};
    struct session *session = xnew(struct session);
    *session = (struct session){.ssl = SSL_new(context),
                                .fd = transport->fd,
                                .early = take_pointer(&transport->unread),
                                .early_at = transport->unread_at,
                                .early_end = transport->unread_at + transport->unread_size};
    if (!session->ssl)
        abort();
    BIO *bio = new_socket_bio(session);
    SSL_set_bio(session->ssl, bio, bio);
    transport->unread_at = transport->unread_size = 0;
    transport->state = session;
    transport->ops = &ops;
    return session->ssl;
}

static bool shake_hands(struct transport *transport, int64_t timeout_ms, struct error *err)
{
    SSL *ssl = tls_session(transport);
    for (int64_t deadline = deadline_after(timeout_ms);;) {
        short events;
        ERR_clear_error();
        ssize_t result = outcome(ssl, SSL_do_handshake(ssl), &events);
        if (result > 0)
            return true;
        if (result == 0 || errno != EAGAIN)
            break;
        if (!task_wait_fd(transport->fd, events, deadline_left(deadline)))
            return error_set(err, ERROR_TIMEOUT, "the TLS handshake timed out");
    }
    long verdict = SSL_get_verify_result(ssl);
    const char *reason = last_reason();
    if (verdict != X509_V_OK && SSL_get_verify_mode(ssl) != SSL_VERIFY_NONE)
        reason = X509_verify_cert_error_string(verdict);
    return error_set(err, ERROR_UNAVAILABLE, "the TLS handshake failed: %s", reason);
}

bool tls_accept(struct transport *transport, SSL_CTX *context, int64_t timeout_ms,
                struct error *err)
{
    SSL_set_accept_state(attach(transport, context));
    return shake_hands(transport, timeout_ms, err);
}

bool tls_connect(struct transport *transport, SSL_CTX *context, const char *host,
                 int64_t timeout_ms, struct error *err)
{
    SSL *ssl = attach(transport, context);
    SSL_set_connect_state(ssl);
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    /* To OpenSSL an empty name means any, and a leading dot any under it. */
    bool named = host[0] && host[0] != '.' &&
                 (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host) == 1 ||
                  (SSL_set1_host(ssl, host) == 1 && SSL_set_tlsext_host_name(ssl, host) == 1));
    if (!named)
        return error_set(err, ERROR_INVALID, "'%s' is not a host name", host);
    return shake_hands(transport, timeout_ms, err);
}

bool tls_connect_mutual(struct transport *transport, SSL_CTX *context, int64_t timeout_ms,
                        struct error *err)
{
    SSL_set_connect_state(attach(transport, context));
    return shake_hands(transport, timeout_ms, err);
}
