/* API keys. Only their digests are stored. */
#pragma once

#include "common/rpc/server.h"

/* Also sees to it that HOME/admin.key holds an operator's key: if the file is missing, a new key
 * replaces the one that it held. */
bool keys_start(struct rpc_server *server, struct error *err);
