/* Empties a node, so that it can be switched off with nothing lost. Serves Drains. */
#pragma once

#include "common/rpc/server.h"

/* After every module whose things it moves. */
bool drains_start(struct rpc_server *server, struct error *err);
