/* Machines that are started ahead of demand. Each template in recent use has `[node] pool` of them,
 * and a template that asks for a pool of its own has that many at all times. */
#pragma once

#include "nodelet/pool/origin.h"

/* Starts filling the pools that templates ask for. */
void pool_start(void);
/* Ends every waiting machine, and makes no more. */
void pool_stop(void);

/* A ready machine: a waiting one, or else a new one. Waits. */
struct machine *pool_take(const struct origin *origin, struct error *err);

/* How many machines wait, in all pools. */
size_t pool_waiting(void);

/* Shows that a new template starts, by starting it, and fills its pool. `output`, which may be
 * NULL, gets what its start and ready commands print. Waits. */
bool pool_prepare(const char *template_id, const struct backend *backend, channel_sink *output,
                  void *context, struct error *err);
/* Drops a template's pools and its saved boots. Does not wait. */
void pool_forget(const char *template_id);
