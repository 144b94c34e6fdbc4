/* TLS 1.2 and 1.3 on a transport. */
#pragma once

#include <openssl/ssl.h>

#include "common/http/transport.h"

/* A server's context from PEM files, or NULL. With both paths NULL it has no certificate yet: give
 * it one, or a callback that does. It agrees on "h2" or "http/1.1". Free with SSL_CTX_free. */
SSL_CTX *tls_server_context(const char *chain_path, const char *key_path, struct error *err);
/* A client's context that trusts the system's authorities and, unless NULL, those in `ca_path`. */
SSL_CTX *tls_client_context(const char *ca_path, struct error *err);
/* For either end between our own daemons: TLS 1.3, trusting nobody yet. It asks for the peer's
 * certificate, and a connection that ends with no closing alert is an error. */
SSL_CTX *tls_mutual_context(void);

/* These wait for the handshake, after which the transport carries the plain text. Bytes put back
 * with transport_unread count as the start of the handshake. After a failure, only free it. */
bool tls_accept(struct transport *transport, SSL_CTX *context, int64_t timeout_ms,
                struct error *err);
/* The server must prove that it is `host`, a name or an IP address. */
bool tls_connect(struct transport *transport, SSL_CTX *context, const char *host,
                 int64_t timeout_ms, struct error *err);
/* Only the context's authorities are checked: the caller must then see who the server is. */
bool tls_connect_mutual(struct transport *transport, SSL_CTX *context, int64_t timeout_ms,
                        struct error *err);

/* The session of a transport that has been through one of them. */
SSL *tls_session(const struct transport *transport);
