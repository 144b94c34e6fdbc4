/* The sandboxes' name server, over UDP and TCP. A query leaves the node only if the policy allows
 * its name, and then as a new query that carries nothing else of the guest's. */
#pragma once

#include "vswitch/port/port.h"

bool forwarder_start(struct error *err);

/* Answers, later, a query that came from `peer` to `socket`. Both take a NULL port. */
void forwarder_take_datagram(struct port *port, int socket, const struct sockaddr_in *peer,
                             const uint8_t *query, size_t size);
/* Waits until the connection ends; `fd` stays the caller's. */
void forwarder_serve_stream(struct port *port, int fd);
