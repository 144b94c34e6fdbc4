/* Calls a service: over nng's request and reply on this machine, and over a link to another. */
#pragma once

#include "common/base/message.h"

enum {
    RPC_MESSAGE_MAX = 32 << 20,
    RPC_FRAME_MAX = RPC_MESSAGE_MAX + 64, /* with its envelope on a link */
    RPC_DEFAULT_TIMEOUT_MS = 30000
};

struct rpc_client;

struct rpc_options {
    /* Zero: RPC_DEFAULT_TIMEOUT_MS. It is multiplied by time_scale(). */
    int64_t timeout_ms;
    /* NULL: a new one, so that the call runs once even if it is sent twice. */
    const char *idempotency_key;
    /* The call changes nothing, so the server need not remember its reply. */
    bool read_only;
};

/* The address of a daemon of this home, on the heap: "scheduler" gives
 * ipc://HOME/run/scheduler.sock. */
char *rpc_local_url(const char *name);

/* Connects in the background, and again whenever the connection is lost. `peer` names the other
 * side in errors: "the scheduler". `url` is an rpc_local_url or a peer_url; NULL if it is not. */
struct rpc_client *rpc_client_new(const char *url, const char *peer, struct error *err);
/* Calls in progress fail. Takes NULL. */
void rpc_client_free(struct rpc_client *client);
bool rpc_client_connected(const struct rpc_client *client);

/* Calls `method` and waits, in a task. `reply` is the address of a pointer to the method's output
 * message, which the caller frees (auto_message); it and `options` may be NULL. The handler's error
 * arrives with its code and message. A peer that is down, or goes down during the call and is not
 * back within a second, is ERROR_UNAVAILABLE; then, and on ERROR_TIMEOUT, the call may have run. */
bool rpc_call(struct rpc_client *client, const ProtobufCServiceDescriptor *service,
              const char *method, const void *request, void *reply,
              const struct rpc_options *options, struct error *err);
