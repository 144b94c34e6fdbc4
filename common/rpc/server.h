/* Serves protobuf services: over nng's request and reply to this machine, and over links to others.
 */
#pragma once

#include "common/base/message.h"
#include "common/cluster/peer.h"

struct rpc_server;
struct rpc_call;

/* Runs in a task of its own, and may wait. `request` is the method's input message; it belongs to
 * the call. Returning true sends what was given to rpc_reply, or an empty message; returning false
 * sends the error. */
typedef bool rpc_handler(struct rpc_call *call, const void *request, void *context,
                         struct error *err);

struct rpc_method {
    const char *name; /* as in the .proto file */
    rpc_handler *handle;
};

struct rpc_server *rpc_server_new(void);
/* `methods` must stay valid. Several tables may each serve a part of one service. */
void rpc_server_add(struct rpc_server *server, const ProtobufCServiceDescriptor *service,
                    const struct rpc_method *methods, size_t method_count, void *context);
/* `url` is an nng address, such as rpc_local_url gives. */
bool rpc_server_listen(struct rpc_server *server, const char *url, struct error *err);

/* The roles that may call a method, which is named as "cube.Service/Method". */
typedef unsigned rpc_guard(const char *method);

/* Takes the calls that come to this daemon's port (link_listen) and that `guard` allows. It
 * then applies to this machine's gateway and proxy too, which are known by their accounts. */
void rpc_server_offer(struct rpc_server *server, rpc_guard *guard);

/* Who is calling. On another machine it has proved that with its certificate. */
const struct peer *rpc_caller(const struct rpc_call *call);
/* Copies the reply, which may therefore be on the stack. Always true. */
bool rpc_reply(struct rpc_call *call, const void *message);
/* Milliseconds until the caller gives up. */
int64_t rpc_time_left(const struct rpc_call *call);
/* The caller's key, or "". The server already answers a repeat within a minute from memory; a
 * handler stores the key only to recognise a repeat after a restart. */
const char *rpc_idempotency_key(const struct rpc_call *call);
