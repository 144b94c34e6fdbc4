/* Connections to the sandbox's own servers. */
#pragma once

#include "common/base/error.h"

/* Waits. A non-blocking socket to the port on 127.0.0.1, or else on ::1; or -1. */
int loopback_dial(uint16_t port, struct error *err);
