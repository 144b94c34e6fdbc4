/* The Members service, and the port on which other machines reach the scheduler. */
#pragma once

#include "common/rpc/server.h"

bool members_start(struct rpc_server *server, struct error *err);
/* Opens the port, if the cluster has an address. Every other module must have started. */
bool members_listen(struct rpc_server *server, struct error *err);
