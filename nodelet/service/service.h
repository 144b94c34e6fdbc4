/* The node's face to the other daemons: the service Node, and the tunnel socket. */
#pragma once

#include "common/rpc/server.h"

void service_add(struct rpc_server *server);
bool service_listen_tunnel(struct error *err);
