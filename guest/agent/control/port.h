/* A server in the sandbox, as the outside reaches it. */
#pragma once

#include "common/http/transport.h"

/* Waits. A connection to the port, or NULL: with ERROR_FORBIDDEN if the sandbox has closed it to
 * the outside. If it does so later, the next write ends the connection. */
struct transport *port_dial(uint16_t number, struct error *err);
