/* The nodes that have registered, and calls to them. */
#pragma once

#include "common/rpc/client.h"
#include "common/rpc/server.h"
#include "scheduler/node/placement.h"

bool registry_start(struct rpc_server *server, struct error *err);

/* Takes note of a heartbeat, and waits if the node is new or has changed. */
bool node_heard(const Cube__NodeInfo *info, struct error *err);

/* Notes what a heartbeat says that the node has and has left. */
void node_take_stock(const Cube__NodeReport *report);

/* What the node last said of itself, to read until the next wait; or NULL. */
const Cube__NodeInfo *node_info(const char *node);

/* placement_choose among the nodes as they are now. Returns the node's id. */
const char *node_place(const struct placement_request *request, struct error *err);

enum {
    /* For calls that may boot a template, or save or load a sandbox's memory. */
    NODE_SLOW_CALL_MS = 300000
};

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
