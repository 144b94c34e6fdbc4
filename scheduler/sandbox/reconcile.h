/* Answers heartbeats. The node is the truth about what runs, and the records about what should: a
 * node is told to remove what has no record, and a record follows what its node says. */
#pragma once

#include "common/rpc/server.h"

bool reconcile_start(struct rpc_server *server, struct error *err);
