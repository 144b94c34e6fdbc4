/* The agent's end of the channel: each connection becomes a call, envd, or a port of the sandbox.
 */
#pragma once

#include "common/base/error.h"

enum {
    LISTENER_STREAMS_MAX = 4096 /* connections to envd and ports at once; calls are not counted */
};

/* A listening vsock socket, or -1. */
int listener_open_vsock(struct error *err);
void listener_serve(int listener);
/* Ends every connection to envd or a port. */
void listener_disconnect_streams(void);
