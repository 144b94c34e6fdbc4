/* Archives of files for builds. They pass through to the node that builds the template. */
#pragma once

#include "common/rpc/server.h"

void upload_start(struct rpc_server *server);
