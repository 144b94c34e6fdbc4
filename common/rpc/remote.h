/* The half of an rpc_client that calls another machine, over one link that it keeps open. */
#pragma once

#include "common/base/error.h"
#include "proto/rpc.pb-c.h"

enum {
    /* A link that carries calls is given up when its peer is silent for this long. */
    RPC_LINK_PATIENCE_MS = 5000
};

struct remote;
struct transport;

struct remote *remote_new(const char *url, const char *peer, struct error *err);
/* Calls in progress fail. */
void remote_free(struct remote *remote);
bool remote_connected(const struct remote *remote);
/* Waits. The request is sent again if the link breaks and is made again in time. */
Cube__RpcReply *remote_call(struct remote *remote, const Cube__RpcRequest *request,
                            struct error *err);

/* What is done to its link, for a process that holds the TCP connection in its place. */
void remote_tune_link(struct transport *link);
