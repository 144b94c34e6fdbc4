/* nng 1.5 takes a client that hangs up during the handshake for its own listener being closed, and
 * stops accepting for good. This listener notices that and listens again. */
#pragma once

#include <nng/nng.h>

#include "common/base/error.h"

/* For the life of the process. */
bool rpc_listener_start(nng_socket socket, const char *url, struct error *err);
