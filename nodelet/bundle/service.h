/* The node's end of transfers to and from the shared store. */
#pragma once

#include "common/rpc/server.h"

void bundles_serve(struct rpc_server *server);
