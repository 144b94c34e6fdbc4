/* The Network service: checks whose sandbox it is, and passes the call on to its node. */
#pragma once

#include "common/rpc/server.h"

bool network_start(struct rpc_server *server, struct error *err);
