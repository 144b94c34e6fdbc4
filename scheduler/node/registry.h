/* The nodes that have registered, and calls to them. */
#pragma once

#include "common/rpc/client.h"
#include "common/rpc/server.h"

bool registry_start(struct rpc_server *server, struct error *err);

/* rpc_call on a node. One that is unknown or silent is ERROR_UNAVAILABLE. */
bool node_call(const char *node, const ProtobufCServiceDescriptor *service, const char *method,
               const void *request, void *reply, const struct rpc_options *options,
               struct error *err);

/* The id of a live node for work that belongs to no sandbox, such as a build or a volume; NULL
 * with ERROR_UNAVAILABLE if there is none. Ids are valid for the life of the process. */
const char *node_choose(struct error *err);

/* Has `function` run, in a task of its own, each time a node registers: after its start, after the
 * scheduler's, and after a silence. */
void node_on_register(void (*function)(const char *node));
