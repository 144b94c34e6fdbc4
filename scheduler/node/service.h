/* The Nodes service, by which operators see and remove machines. */
#pragma once

#include "common/rpc/server.h"

bool nodes_start(struct rpc_server *server, struct error *err);
