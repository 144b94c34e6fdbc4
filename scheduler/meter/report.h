/* Answers questions about usage, from the hourly sums and the runs that are open. */
#pragma once

#include "common/rpc/server.h"

void meter_report_serve(struct rpc_server *server);
