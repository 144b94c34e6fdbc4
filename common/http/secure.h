/* TLS and HTTP/2 for a server of server.h. Handlers see no difference. */
#pragma once

#include "common/http/server.h"
#include "common/tls/session.h"

/* Serves a TCP address from now on, offering HTTP/2 and HTTP/1.1. `tls` must stay valid. */
bool http_server_listen_tls(struct http_server *server, const char *address, SSL_CTX *tls,
                            struct error *err);

/* The same with HOME/tls/server.pem and server.key, which are read again when they change. */
bool http_server_listen_home_tls(struct http_server *server, const char *address,
                                 struct error *err);
/* Reads them again now, and logs what came of it. If they are not usable, the old pair stays. */
void http_server_reload_home_tls(void);

/* As http_server_serve, for a transport on which tls_accept has succeeded: in whichever protocol
 * was agreed. */
void http_server_serve_tls(struct http_server *server, struct transport *transport, void *context);
