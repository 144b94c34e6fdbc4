#include "common/rpc/client.h"

#include <inttypes.h>
#include <nng/nng.h>
#include <nng/protocol/reqrep0/req.h>
#include <stdatomic.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/cluster/peer.h"
#include "common/loop/loop.h"
#include "common/loop/task.h"
#include "common/rpc/address.h"
#include "common/rpc/remote.h"
#include "common/rpc/reply.h"

enum {
    ABSENCE_MAX_MS = 1000,
    ABSENCE_CHECK_MS = 250,
    REDIAL_MS = 1000,
    RECONNECT_MIN_MS = 10,
    RECONNECT_MAX_MS = 100,
    /* A request is sent again when its connection breaks, and there is no other way to lose it. */
    RESEND_MS = 24 * 3600 * 1000,
    KEY_SIZE = 33,
};

struct rpc_client {
    struct remote *remote; /* if set, the rest is unused */
    nng_socket socket;
    nng_dialer dialer;
    char *address;
    int64_t dialed_at;
    atomic_int pipes;
    char *peer;
    int folder;
    size_t references;
};

/* One request and its reply. nng's threads own it from the send until `finish` is posted. */
struct exchange {
    nng_ctx context;
    nng_aio *aio;
    bool sent, finished;
    struct task_signal changed;
};

static void count_pipe(nng_pipe pipe, nng_pipe_ev event, void *client)
{
    (void)pipe;
    ((struct rpc_client *)client)->pipes += event == NNG_PIPE_EV_ADD_PRE ? 1 : -1;
}

static void release(struct rpc_client *client)
{
    if (--client->references)
        return;
    close_fd(&client->folder);
    free(client->address);
    free(client->peer);
    free(client);
}

static int dial(struct rpc_client *client)
{
    client->dialed_at = clock_monotonic_ms();
    return nng_dial(client->socket, client->address, &client->dialer, NNG_FLAG_NONBLOCK);
}

/* nng 1.5 takes a peer that dies during the handshake for its own dialer being closed, and never
 * dials again. Nothing shows that, so a dialer that stays unconnected is replaced. */
static void revive(struct rpc_client *client)
{
    if (clock_monotonic_ms() - client->dialed_at < REDIAL_MS * time_scale())
        return;
    nng_dialer_close(client->dialer);
    dial(client);
}

struct rpc_client *rpc_client_new(const char *url, const char *peer, struct error *err)
{
    if (peer_is_url(url)) {
        struct rpc_client client = {.remote = remote_new(url, peer, err)};
        return client.remote ? xmemdup(&client, sizeof(client)) : NULL;
    }
    struct rpc_client *client = xnew(struct rpc_client);
    client->peer = xstrdup(peer);
    client->references = 1;
    client->address = rpc_address(url, &client->folder);
    loop_base();
    int failure = nng_req0_open(&client->socket);
    if (!failure) {
        nng_socket_set_size(client->socket, NNG_OPT_RECVMAXSZ, RPC_MESSAGE_MAX);
        nng_socket_set_ms(client->socket, NNG_OPT_REQ_RESENDTIME, RESEND_MS);
        nng_socket_set_ms(client->socket, NNG_OPT_RECONNMINT, RECONNECT_MIN_MS);
        nng_socket_set_ms(client->socket, NNG_OPT_RECONNMAXT, RECONNECT_MAX_MS);
        nng_pipe_notify(client->socket, NNG_PIPE_EV_ADD_PRE, count_pipe, client);
        nng_pipe_notify(client->socket, NNG_PIPE_EV_REM_POST, count_pipe, client);
        failure = dial(client);
    }
    if (!failure)
        return client;
    error_format(err, ERROR_INVALID, "connect to %s at %s: %s", peer, url, nng_strerror(failure));
    rpc_client_free(client);
    return NULL;
}

void rpc_client_free(struct rpc_client *client)
{
    if (!client)
        return;
    if (client->remote) {
        remote_free(client->remote);
        free(client);
        return;
    }
    nng_close(client->socket);
    release(client);
}

bool rpc_client_connected(const struct rpc_client *client)
{
    return client->remote ? remote_connected(client->remote) : client->pipes > 0;
}

static void finish(void *argument)
{
    struct exchange *exchange = argument;
    exchange->finished = true;
    task_signal_notify(&exchange->changed);
}

/* On one of nng's threads. */
static void on_progress(void *argument)
{
    struct exchange *exchange = argument;
    if (!exchange->sent && nng_aio_result(exchange->aio) == 0) {
        exchange->sent = true;
        nng_aio_set_msg(exchange->aio, NULL);
        nng_ctx_recv(exchange->context, exchange->aio);
    } else {
        loop_post(finish, exchange);
    }
}

/* False if the exchange is still going on. */
static bool await_reply(struct rpc_client *client, struct exchange *exchange,
                        const Cube__RpcRequest *request, struct error *err)
{
    int64_t deadline = deadline_after(request->timeout_ms);
    int64_t absences = 0;
    while (!exchange->finished) {
        int64_t left = deadline_left(deadline);
        if (left == 0)
            return error_set(err, ERROR_TIMEOUT, "%s did not answer %s within %" PRId64 " ms",
                             client->peer, request->method, request->timeout_ms);
        if (absences * ABSENCE_CHECK_MS >= ABSENCE_MAX_MS * time_scale())
            return error_set(err, ERROR_UNAVAILABLE, "%s is not reachable", client->peer);
        task_signal_wait(&exchange->changed, MIN(left, ABSENCE_CHECK_MS));
        absences = rpc_client_connected(client) ? 0 : absences + 1;
        if (absences * ABSENCE_CHECK_MS >= ABSENCE_MAX_MS * time_scale() / 2)
            revive(client);
    }
    return true;
}

static Cube__RpcReply *send_request(struct rpc_client *client, const Cube__RpcRequest *request,
                                    struct error *err)
{
    size_t size = cube__rpc_request__get_packed_size(request);
    struct exchange exchange = {0};
    if (nng_ctx_open(&exchange.context, client->socket) != 0) {
        error_format(err, ERROR_UNAVAILABLE, "the connection to %s is closed", client->peer);
        return NULL;
    }
    nng_msg *message;
    if (nng_aio_alloc(&exchange.aio, on_progress, &exchange) || nng_msg_alloc(&message, size))
        abort();
    cube__rpc_request__pack(request, nng_msg_body(message));
    nng_aio_set_msg(exchange.aio, message);
    nng_ctx_send(exchange.context, exchange.aio);

    bool in_time = await_reply(client, &exchange, request, err);
    nng_ctx_close(exchange.context);
    while (!exchange.finished)
        task_signal_wait(&exchange.changed, TASK_FOREVER);

    /* The reply, or the request if it never left. */
    message = nng_aio_get_msg(exchange.aio);
    int failure = nng_aio_result(exchange.aio);
    nng_aio_free(exchange.aio);
    Cube__RpcReply *reply =
        failure ? NULL : cube__rpc_reply__unpack(NULL, nng_msg_len(message), nng_msg_body(message));
    if (message)
        nng_msg_free(message);
    if (!reply && in_time)
        error_format(err, ERROR_UNAVAILABLE, "call %s: %s", client->peer,
                     failure ? nng_strerror(failure) : "malformed reply");
    return reply;
}

static Cube__RpcReply *deliver(struct rpc_client *client, const Cube__RpcRequest *request,
                               struct error *err)
{
    if (cube__rpc_request__get_packed_size(request) > RPC_MESSAGE_MAX - sizeof(uint64_t)) {
        error_format(err, ERROR_TOO_LARGE, "the request for %s is over %d bytes", request->method,
                     RPC_MESSAGE_MAX);
        return NULL;
    }
    if (client->remote)
        return remote_call(client->remote, request, err);
    client->references++;
    Cube__RpcReply *reply = send_request(client, request, err);
    release(client);
    return reply;
}

bool rpc_call(struct rpc_client *client, const ProtobufCServiceDescriptor *service,
              const char *method, const void *request, void *reply,
              const struct rpc_options *options, struct error *err)
{
    const ProtobufCMethodDescriptor *type =
        protobuf_c_service_descriptor_get_method_by_name(service, method);
    if (!type || ((const ProtobufCMessage *)request)->descriptor != type->input)
        return error_set(err, ERROR_INTERNAL, "%s has no method %s that takes this request",
                         service->name, method);
    struct rpc_options chosen = options ? *options : (struct rpc_options){0};
    char key[KEY_SIZE] = "";
    if (!chosen.read_only && !chosen.idempotency_key)
        random_hex(key, sizeof(key));

    Cube__RpcRequest envelope = CUBE__RPC_REQUEST__INIT;
    auto_free char *name = xasprintf("%s/%s", service->name, method);
    auto_free uint8_t *body = message_pack(request, &envelope.body.len);
    envelope.method = name;
    envelope.body.data = body;
    envelope.request_id = (char *)log_request_id();
    envelope.idempotency_key = chosen.idempotency_key ? (char *)chosen.idempotency_key : key;
    envelope.timeout_ms =
        (chosen.timeout_ms ? chosen.timeout_ms : RPC_DEFAULT_TIMEOUT_MS) * time_scale();

    auto_message Cube__RpcReply *answer = deliver(client, &envelope, err);
    return answer && rpc_reply_open(answer, type->output, reply, err);
}
