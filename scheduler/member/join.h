/* Join tokens, and the service on which a machine trades one for its certificates. */
#pragma once

#include "common/rpc/server.h"

bool join_start(struct rpc_server *server, struct error *err);
