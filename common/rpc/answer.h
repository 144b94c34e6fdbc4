/* What the two ways into an rpc_server share. */
#pragma once

#include "common/http/transport.h"
#include "common/rpc/server.h"
#include "proto/rpc.pb-c.h"

typedef void rpc_responder(const Cube__RpcReply *reply, void *argument);

/* Runs one call, in a task, and gives its reply to `respond`. A NULL request was malformed. */
void rpc_server_answer(struct rpc_server *server, const struct peer *caller,
                       const Cube__RpcRequest *request, rpc_responder *respond, void *argument);

/* The link_handler of the service "rpc". Its context is the server. */
void rpc_server_serve_link(struct transport *link, const struct peer *peer, void *server);
