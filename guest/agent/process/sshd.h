/* The image's own OpenSSH server, run for one connection, as the one user whom it may admit. It
 * listens on no port, and reads none of the image's SSH settings or keys. */
#pragma once

#include "guest/agent/system/account.h"

enum {
    SSHD_CONNECTIONS_MAX = 64,
    SSHD_VARIABLES_MAX = 900, /* it ends a session that has a thousand */
};

/* Whether it can serve the account. If not, the error says what to do. */
bool sshd_check(const struct account *account, struct error *err);
/* Waits. A socket to a server that accepts only `key`, the base64 of a key of SSH_KEY_TYPE; or -1.
 * The server ends when the socket is closed. */
int sshd_start(const struct account *account, const char *key, struct error *err);
