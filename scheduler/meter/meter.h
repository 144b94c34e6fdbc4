/* What teams have used. A run is added to its team's hourly sums in the transaction that ends it,
 * and one that is open is counted from its sandbox's record, so a crash loses and repeats none. */
#pragma once

#include "common/rpc/server.h"
#include "scheduler/meter/run.h"
#include "scheduler/sandbox/record.h"

/* After the records are loaded, and before any is changed. */
bool meter_start(struct rpc_server *server, struct error *err);

/* Notes which sandboxes a heartbeat vouches for. Does not wait. */
void meter_heard(const Cube__NodeReport *report);

/* The record's open run, were it to end now. */
struct run meter_run(const struct record *record);
/* A statement that adds a run that has ended. It borrows `team`. */
struct store_statement meter_add(const char *team, struct run run);
