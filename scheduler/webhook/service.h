/* Teams' webhooks. */
#pragma once

#include "common/rpc/server.h"

/* After the journal and the secrets' vault. */
bool webhooks_start(struct rpc_server *server, struct error *err);
