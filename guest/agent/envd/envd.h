/* envd: the API that E2B's SDKs use inside a sandbox. It is served only on the channel. */
#pragma once

#include "guest/agent/connect/connect.h"

/* Serves HTTP on the connection until it ends, and frees it. */
void envd_serve(struct transport *connection);

/* Its parts. */
extern const struct connect_service envd_process_service, envd_filesystem_service;
http_handler envd_download, envd_upload, envd_compose;
/* Those that E2B's has not. */
http_handler envd_export, envd_extract, envd_tunnel, envd_ssh, envd_ssh_check;

/* Upgrades the request to raw bytes, and joins it to the socket until both end. Closes that. */
bool envd_join(struct http_exchange *exchange, int socket, struct error *err);
