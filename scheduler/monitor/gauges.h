/* The state of the cluster, for Prometheus. */
#pragma once

#include "common/rpc/server.h"

/* After every module that has tables. */
bool gauges_start(struct rpc_server *server, struct error *err);
