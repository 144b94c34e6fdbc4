#include "common/rpc/server.h"

#include <nng/nng.h>
#include <nng/protocol/reqrep0/rep.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/loop/loop.h"
#include "common/loop/task.h"
#include "common/metrics/metric.h"
#include "common/rpc/client.h"
#include "common/rpc/listener.h"
#include "common/rpc/replay.h"

enum {
    RECEIVERS = 8,
    CALLS_MAX = 8192,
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
    LIST_HEAD(, rpc_call) calls;
    size_t running;
};

struct rpc_call {
    LIST_ENTRY(rpc_call) link;
    struct rpc_server *server;
    nng_ctx context;
    nng_aio *aio;
    Cube__RpcRequest *request;
    const ProtobufCMessageDescriptor *output;
    Cube__RpcReply reply;
    struct error failure;
    int64_t deadline;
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

static void send_reply(struct rpc_call *call, const Cube__RpcReply *reply)
{
    nng_msg *message;
    if (nng_msg_alloc(&message, cube__rpc_reply__get_packed_size(reply)) != 0)
        abort();
    cube__rpc_reply__pack(reply, nng_msg_body(message));
    call->answered = true;
    nng_aio_set_msg(call->aio, message);
    nng_ctx_send(call->context, call->aio);
}

static bool admit(const struct rpc_call *call, struct error *err)
{
    if (!call->request)
        return error_set(err, ERROR_INVALID, "malformed request");
    if (strlen(call->request->idempotency_key) > KEY_LENGTH_MAX)
        return error_set(err, ERROR_INVALID, "the idempotency key is over %d bytes",
                         KEY_LENGTH_MAX);
    return call->server->running < CALLS_MAX ||
           error_set(err, ERROR_UNAVAILABLE, "%d calls are already in progress", CALLS_MAX);
}

static void serve(void *argument)
{
    struct rpc_call *call = argument;
    struct rpc_server *server = call->server;
    const Cube__RpcRequest *request = call->request;
    log_set_request_id(request->request_id);
    log_debug("%s", request->method);
    auto_free char *key = text_empty(request->idempotency_key)
                              ? NULL
                              : xasprintf("%.256s %s", request->method, request->idempotency_key);
    auto_message Cube__RpcReply *earlier = key ? replay_find(&server->replays, key) : NULL;
    const Cube__RpcReply *reply = earlier;
    if (!earlier) {
        reply = dispatch(call, &call->failure) ? &call->reply : failure_reply(call);
        if (key)
            replay_record(&server->replays, key, reply);
    }
    server->running--;
    send_reply(call, reply);
}

static void free_call(struct rpc_call *call)
{
    if (call->answered && nng_aio_result(call->aio) != 0)
        nng_msg_free(nng_aio_get_msg(call->aio));
    LIST_REMOVE(call, link);
    nng_aio_free(call->aio);
    nng_ctx_close(call->context);
    message_free(call->request);
    free(call->reply.body.data);
    free(call);
}

static void advance(void *argument)
{
    struct rpc_call *call = argument;
    if (!call->answered)
        receive(call->server);
    if (call->answered || nng_aio_result(call->aio) != 0) {
        free_call(call);
        return;
    }
    nng_msg *message = nng_aio_get_msg(call->aio);
    call->request = cube__rpc_request__unpack(NULL, nng_msg_len(message), nng_msg_body(message));
    nng_msg_free(message);
    if (!admit(call, &call->failure)) {
        send_reply(call, failure_reply(call));
        return;
    }
    call->server->running++;
    task_start(serve, call);
}

/* On one of nng's threads. */
static void on_transfer(void *call)
{
    loop_post(advance, call);
}

static void receive(struct rpc_server *server)
{
    struct rpc_call *call = xnew(struct rpc_call);
    call->server = server;
    cube__rpc_reply__init(&call->reply);
    LIST_INSERT_HEAD(&server->calls, call, link);
    if (nng_ctx_open(&call->context, server->socket) ||
        nng_aio_alloc(&call->aio, on_transfer, call))
        abort();
    nng_ctx_recv(call->context, call->aio);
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
