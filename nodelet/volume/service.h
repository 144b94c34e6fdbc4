/* The node's side of volumes: the service NodeVolumes, and the socket for their content. */
#pragma once

#include "common/rpc/server.h"

bool volumes_start(struct rpc_server *server, struct error *err);
