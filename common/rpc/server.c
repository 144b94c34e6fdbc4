#include "common/rpc/server.h"

#include <nng/nng.h>
#include <nng/protocol/reqrep0/rep.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/cluster/link.h"
#include "common/config/account.h"
#include "common/loop/loop.h"
#include "common/loop/task.h"
#include "common/metrics/metric.h"
#include "common/rpc/answer.h"
#include "common/rpc/client.h"
#include "common/rpc/listener.h"
#include "common/rpc/replay.h"

enum {
    RECEIVERS = 8,
    CALLS_MAX = 8192,
    CALLS_RESERVED = 4096,
    /* Of the requests in progress. One that is small is taken all the same. */
    CALL_BYTES_MAX = 256 << 20,
    SMALL_CALL_BYTES = 8 << 10,
    KEY_LENGTH_MAX = 1024,
    ENVELOPE_ROOM = 4096
};

struct endpoint {
    const ProtobufCMethodDescriptor *type;
    rpc_handler *handle;
    void *context;
};

struct rpc_server {
    nng_socket socket;
    struct table endpoints;
    struct replay_cache replays;
    rpc_guard *guard;
    uid_t gateway_user, proxy_user, switch_user;
    LIST_HEAD(, delivery) deliveries;
    size_t running, bytes;
};

struct rpc_call {
    struct rpc_server *server;
    const struct peer *caller;
    const Cube__RpcRequest *request;
    const ProtobufCMessageDescriptor *output;
    Cube__RpcReply reply;
    struct error failure;
    int64_t deadline;
};

/* A request that comes through nng, and then its reply. */
struct delivery {
    LIST_ENTRY(delivery) link;
    struct rpc_server *server;
    nng_ctx context;
    nng_aio *aio;
    bool answered;
};

static void receive(struct rpc_server *server);

bool rpc_reply(struct rpc_call *call, const void *message)
{
    if (((const ProtobufCMessage *)message)->descriptor != call->output) {
        log_error("%s must reply with a %s", call->request->method, call->output->name);
        abort();
    }
    free(call->reply.body.data);
    call->reply.body.data = message_pack(message, &call->reply.body.len);
    return true;
}

const struct peer *rpc_caller(const struct rpc_call *call)
{
    return call->caller;
}

int64_t rpc_time_left(const struct rpc_call *call)
{
    return deadline_left(call->deadline);
}

const char *rpc_idempotency_key(const struct rpc_call *call)
{
    return call->request->idempotency_key;
}

static bool run_handler(const struct endpoint *endpoint, struct rpc_call *call, const void *input,
                        struct error *err)
{
    METRIC(times, HISTOGRAM, "cube_rpc_seconds", "How long calls from other daemons took.",
           "method");
    METRIC(faults, COUNTER, "cube_rpc_faults_total",
           "Those that failed through no fault of their caller.", "method");
    int64_t began = clock_monotonic_ns();
    bool ok = endpoint->handle(call, input, endpoint->context, err);
    metric_time(&times, began, LABELS(call->request->method));
    metric_add(&faults, !ok && error_http_status(err->code) >= 500, LABELS(call->request->method));
    return ok;
}

static bool dispatch(struct rpc_call *call, struct error *err)
{
    const Cube__RpcRequest *request = call->request;
    const struct endpoint *endpoint = table_get(&call->server->endpoints, request->method);
    if (!endpoint)
        return error_set(err, ERROR_UNSUPPORTED, "unknown method %s", request->method);
    auto_message void *input =
        message_unpack(endpoint->type->input, request->body.data, request->body.len);
    if (!input)
        return error_set(err, ERROR_INVALID, "malformed request for %s", request->method);
    call->output = endpoint->type->output;
    call->deadline = deadline_after(MAX(request->timeout_ms, 0));
    if (!run_handler(endpoint, call, input, err))
        return false;
    return call->reply.body.len <= RPC_MESSAGE_MAX - ENVELOPE_ROOM ||
           error_set(err, ERROR_TOO_LARGE, "the reply to %s is over %d bytes", request->method,
                     RPC_MESSAGE_MAX);
}

static const Cube__RpcReply *failure_reply(struct rpc_call *call)
{
    call->reply.code = call->failure.code ? call->failure.code : ERROR_INTERNAL;
    call->reply.message = call->failure.message;
    call->reply.body.len = 0;
    if (call->reply.code == ERROR_INTERNAL || call->reply.code == ERROR_CORRUPT)
        log_warn("%s: %s", call->request->method, call->failure.message);
    return &call->reply;
}

static bool admit(const struct rpc_call *call, struct error *err)
{
    const struct peer *caller = call->caller;
    if (!call->request)
        return error_set(err, ERROR_INVALID, "malformed request");
    enum peer_role role = caller->role == PEER_LOCAL ? caller->held_to : caller->role;
    if (role && !(call->server->guard(call->request->method) & role))
        return error_set(err, ERROR_FORBIDDEN, "a %s may not call %.256s", peer_role_name(role),
                         call->request->method);
    if (strlen(call->request->idempotency_key) > KEY_LENGTH_MAX)
        return error_set(err, ERROR_INVALID, "the idempotency key is over %d bytes",
                         KEY_LENGTH_MAX);
    /* Clients' calls must not crowd out heartbeats, or every node would be taken for lost. */
    bool for_client = role & (PEER_GATEWAY | PEER_PROXY);
    size_t limit = CALLS_MAX + (for_client ? 0 : CALLS_RESERVED), size = call->request->body.len;
    if (size > SMALL_CALL_BYTES &&
        call->server->bytes + size > (size_t)CALL_BYTES_MAX * (for_client ? 1 : 2))
        return error_set(err, ERROR_UNAVAILABLE, "too many large calls are already in progress");
    return call->server->running < limit ||
           error_set(err, ERROR_UNAVAILABLE, "%zu calls are already in progress", limit);
}

/* Gateways act for the same clients, so a repeat may come through another. Others' keys are their
 * own. */
static char *replay_key(const struct rpc_call *call)
{
    const struct peer *caller = call->caller;
    if (text_empty(call->request->idempotency_key))
        return NULL;
    return xasprintf("%.256s %s %s", call->request->method,
                     caller->role == PEER_GATEWAY ? "" : caller->enrolment,
                     call->request->idempotency_key);
}

void rpc_server_answer(struct rpc_server *server, const struct peer *caller,
                       const Cube__RpcRequest *request, rpc_responder *respond, void *argument)
{
    struct rpc_call call = {
        .server = server, .caller = caller, .request = request, .reply = CUBE__RPC_REPLY__INIT};
    if (!admit(&call, &call.failure)) {
        respond(failure_reply(&call), argument);
        return;
    }
    server->running++;
    server->bytes += request->body.len;
    log_set_request_id(request->request_id);
    log_debug("%s", request->method);
    auto_free char *key = replay_key(&call);
    auto_message Cube__RpcReply *earlier = key ? replay_find(&server->replays, key) : NULL;
    const Cube__RpcReply *reply = earlier;
    if (!earlier) {
        reply = dispatch(&call, &call.failure) ? &call.reply : failure_reply(&call);
        if (key)
            replay_record(&server->replays, key, reply);
    }
    respond(reply, argument);
    server->running--;
    server->bytes -= request->body.len;
    free(call.reply.body.data);
}

static void send_reply(const Cube__RpcReply *reply, void *argument)
{
    struct delivery *delivery = argument;
    nng_msg *message;
    if (nng_msg_alloc(&message, cube__rpc_reply__get_packed_size(reply)) != 0)
        abort();
    cube__rpc_reply__pack(reply, nng_msg_body(message));
    delivery->answered = true;
    nng_aio_set_msg(delivery->aio, message);
    nng_ctx_send(delivery->context, delivery->aio);
}

static enum peer_role role_of_sender(const struct rpc_server *server, const nng_msg *message)
{
    uint64_t user;
    if (!server->guard)
        return 0;
    if (nng_pipe_get_uint64(nng_msg_get_pipe(message), NNG_OPT_IPC_PEER_UID, &user) != 0)
        return PEER_STRANGER;
    return user == server->gateway_user  ? PEER_GATEWAY
           : user == server->proxy_user  ? PEER_PROXY
           : user == server->switch_user ? PEER_SWITCH
                                         : 0;
}

static void serve(void *argument)
{
    struct delivery *delivery = argument;
    nng_msg *message = nng_aio_get_msg(delivery->aio);
    auto_message Cube__RpcRequest *request =
        cube__rpc_request__unpack(NULL, nng_msg_len(message), nng_msg_body(message));
    struct peer caller = {.role = PEER_LOCAL, .held_to = role_of_sender(delivery->server, message)};
    nng_msg_free(message);
    rpc_server_answer(delivery->server, &caller, request, send_reply, delivery);
}

static void advance(void *argument)
{
    struct delivery *delivery = argument;
    bool failed = nng_aio_result(delivery->aio) != 0;
    if (!delivery->answered)
        receive(delivery->server);
    if (!delivery->answered && !failed) {
        task_start(serve, delivery);
        return;
    }
    if (delivery->answered && failed)
        nng_msg_free(nng_aio_get_msg(delivery->aio));
    LIST_REMOVE(delivery, link);
    nng_aio_free(delivery->aio);
    nng_ctx_close(delivery->context);
    free(delivery);
}

/* On one of nng's threads. */
static void on_transfer(void *delivery)
{
    loop_post(advance, delivery);
}

static void receive(struct rpc_server *server)
{
    struct delivery *delivery = xnew(struct delivery);
    delivery->server = server;
    LIST_INSERT_HEAD(&server->deliveries, delivery, link);
    if (nng_ctx_open(&delivery->context, server->socket) ||
        nng_aio_alloc(&delivery->aio, on_transfer, delivery))
        abort();
    nng_ctx_recv(delivery->context, delivery->aio);
}

struct rpc_server *rpc_server_new(void)
{
    struct rpc_server *server = xnew(struct rpc_server);
    loop_base();
    if (nng_rep0_open(&server->socket) != 0)
        abort();
    nng_socket_set_size(server->socket, NNG_OPT_RECVMAXSZ, RPC_MESSAGE_MAX);
    for (int i = 0; i < RECEIVERS; i++)
        receive(server);
    return server;
}

void rpc_server_add(struct rpc_server *server, const ProtobufCServiceDescriptor *service,
                    const struct rpc_method *methods, size_t method_count, void *context)
{
    for (size_t i = 0; i < method_count; i++) {
        struct endpoint endpoint = {
            protobuf_c_service_descriptor_get_method_by_name(service, methods[i].name),
            methods[i].handle, context};
        auto_free char *name = xasprintf("%s/%s", service->name, methods[i].name);
        if (!endpoint.type ||
            table_put(&server->endpoints, name, xmemdup(&endpoint, sizeof(endpoint)))) {
            log_error("%s is not in the schema, or has two handlers", name);
            abort();
        }
    }
}

bool rpc_server_listen(struct rpc_server *server, const char *url, struct error *err)
{
    return rpc_listener_start(server->socket, url, err);
}

void rpc_server_offer(struct rpc_server *server, rpc_guard *guard)
{
    server->guard = guard;
    server->gateway_user = account_user(ACCOUNT_API);
    server->proxy_user = account_user(ACCOUNT_PROXY);
    server->switch_user = account_user(ACCOUNT_SWITCH);
    link_offer("rpc", ~(unsigned)PEER_STRANGER, rpc_server_serve_link, server);
}
