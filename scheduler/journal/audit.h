/* The audit log, which gateways write. */
#pragma once

#include "common/rpc/server.h"

bool audit_start(struct rpc_server *server, struct error *err);
