/* The Checkpoints service. */
#pragma once

#include "common/rpc/server.h"

bool checkpoints_start(struct rpc_server *server, struct error *err);
