/* Once a minute: sends what the shared store should have and lacks, removes what it has and nothing
 * needs, and keeps each node's copies within [store] node_cache. Serves SharedStore. */
#pragma once

#include "common/rpc/server.h"

bool upkeep_start(struct rpc_server *server, struct error *err);
