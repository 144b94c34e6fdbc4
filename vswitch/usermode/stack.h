/* The process that ends the guest's TCP and UDP, with libslirp.
 *
 * libslirp opens a socket to whatever the guest dials and asks nobody first. So it runs in a
 * network namespace with no way out, in which every address is local. Before it sees a packet for a
 * new destination, a socket is bound there; and that end of each flow is handed to the switch. The
 * process has no files, no capabilities, no secrets and few system calls. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

/* Forks, so the caller must have no thread or loop yet. Returns a connection, or -1. Once
 * stack_connect has succeeded, it brings one struct flow_key after another, each with a descriptor:
 * a TCP connection, or a UDP socket that gets all that is sent to one destination. `frames` is used
 * if there is no pid. */
int stack_start(int frames, struct error *err);

/* Waits. Joins the stack to the network namespace of `pid`, or with 0 to `frames`. */
bool stack_connect(int stack, pid_t pid, struct error *err);
