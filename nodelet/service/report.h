/* What the node tells the scheduler, and the heartbeat that carries it. */
#pragma once

#include "nodelet/sandbox/sandbox.h"

/* The caller frees it. */
Cube__NodeReport *report_make(void);
/* It points into the sandbox. */
Cube__NodeSandbox report_sandbox(const struct sandbox *sandbox);
/* On the heap. */
char *report_tunnel_path(void);

/* Sends heartbeats from now on, whether or not the scheduler is up, and obeys the answers. */
void report_start(void);
