/* Answers the proxy's look-ups (proto/route.proto). */
#pragma once

#include "common/rpc/server.h"

bool routes_start(struct rpc_server *server, struct error *err);
