/* The Sandboxes service. */
#pragma once

#include "common/rpc/server.h"

bool sandboxes_start(struct rpc_server *server, struct error *err);
