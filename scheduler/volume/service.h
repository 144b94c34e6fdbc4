/* Which team has which volume, and on which node. */
#pragma once

#include "common/rpc/server.h"
#include "proto/sandbox.pb-c.h"

/* Reads [volumes]. */
bool volumes_configure(struct error *err);
bool volumes_start(struct rpc_server *server, struct error *err);

/* Fills in the ids of a new sandbox's volumes, and ties it to the node that has them. `draft` is an
 * unpacked message. Does not wait. */
bool volumes_resolve(Cube__Sandbox *draft, struct error *err);
