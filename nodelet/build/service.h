/* The node's Builder service: runs builds, a few at a time, and keeps the templates that the
 * scheduler still wants. */
#pragma once

#include "common/rpc/server.h"

/* Also removes whatever builds had made when the last nodelet ended. */
bool builder_start(struct rpc_server *server, struct error *err);
