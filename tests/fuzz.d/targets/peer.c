/* The two ends that take framed messages from a peer that may be hostile: the RPC server, and the
 * host's end of a channel to an agent. */
#include <arpa/inet.h>
#include <nng/nng.h>
#include <nng/protocol/reqrep0/req.h>
#include <sys/socket.h>

#include "common/base/json.h"
#include "common/channel/channel.h"
#include "common/rpc/answer.h"
#include "proto/cluster.pb-c.h"
#include "tests/fuzz.d/fence.h"
#include "tests/fuzz.d/target.h"

#define URL "ipc://" FENCE_SCRATCH "/rpc.sock"

enum {
    PATIENCE_MS = 600000,
    SOCKET_ROOM = 64 << 10,
};

static void add_framed(const void *message)
{
    seed_add_value((uint32_t){htonl((uint32_t)protobuf_c_message_get_packed_size(message))});
    seed_add_message(message);
}

static struct rpc_server *server;
static nng_socket client;
static bool served;

static unsigned only_nodes(const char *method)
{
    return text_after(method, "cube.Members/") ? PEER_NODE : 0;
}

static bool serve_sync(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__MemberSync *request = message;
    require(rpc_caller(call)->role & (PEER_NODE | PEER_LOCAL));
    require(rpc_time_left(call) >= 0 && strlen(rpc_idempotency_key(call)) <= 1024);
    /* So that a repeat may come while it runs. */
    task_sleep(0);
    if (!*request->name)
        return error_set(err, ERROR_INVALID, "it has no name");
    Cube__MemberNews news = CUBE__MEMBER_NEWS__INIT;
    news.certificate = request->public_key;
    served = true;
    return rpc_reply(call, &news);
}

static void start_server(void)
{
    static const struct rpc_method methods[] = {{"Sync", serve_sync}};
    server = rpc_server_new();
    rpc_server_add(server, &cube__members__descriptor, methods, ARRAY_SIZE(methods), NULL);
    rpc_server_offer(server, only_nodes);
    require(rpc_server_listen(server, URL, NULL));
    require(nng_req0_open(&client) == 0 && nng_dial(client, URL, NULL, 0) == 0);
}

/* Any bytes get a reply. */
static void call_locally(struct input request)
{
    int ready;
    nng_msg *message;
    require(nng_socket_get_int(client, NNG_OPT_RECVFD, &ready) == 0);
    require(nng_send(client, (void *)request.data, request.size, 0) == 0);
    while (nng_recvmsg(client, &message, NNG_FLAG_NONBLOCK) != 0)
        require(task_wait_fd(ready, EV_READ, PATIENCE_MS));
    auto_message Cube__RpcReply *reply =
        message_unpack(&cube__rpc_reply__descriptor, nng_msg_body(message), nng_msg_len(message));
    nng_msg_free(message);
    require(reply && reply->code < ERROR_CODE_COUNT && !reply->code == !*reply->message);
}

/* The first byte picks the caller. A local one sends one request, and the others a link's frames.
 */
static void call_server(void *argument)
{
    static const enum peer_role roles[] = {PEER_LOCAL, PEER_NODE, PEER_GATEWAY, PEER_PROXY};
    struct input *input = argument;
    if (!server)
        start_server();
    struct peer caller = {.role = roles[input_byte(input) % ARRAY_SIZE(roles)]};
    if (caller.role == PEER_LOCAL) {
        call_locally(*input);
        return;
    }
    auto_transport struct transport *link = input_transport(*input, SIZE_MAX);
    rpc_server_serve_link(link, &caller, server);
}

/* Accepted means that a handler succeeded. */
static bool run_server(struct input input)
{
    served = false;
    task_run(call_server, &input);
    return served;
}

static void seed_server(void)
{
    Cube__MemberSync body = CUBE__MEMBER_SYNC__INIT;
    Cube__RpcRequest request = CUBE__RPC_REQUEST__INIT;
    Cube__RpcFrame frame = CUBE__RPC_FRAME__INIT;
    body.name = "a";
    auto_free uint8_t *packed = message_pack(&body, &request.body.len);
    request.body.data = packed;
    request.method = "cube.Members/Sync";
    request.request_id = "b";
    request.timeout_ms = 1000;
    frame.request = &request;
    seed_add_literal("\0");
    seed_add_message(&request);
    seed_end(true);
    request.idempotency_key = "c";
    for (uint8_t caller = 1; caller <= 2; caller++) {
        seed_add_value(caller);
        for (frame.id = 1; frame.id <= 2; frame.id++)
            add_framed(&frame);
        seed_end(caller == 1);
    }
}

static struct input from_agent;
static int agent_end = -1;

static int connect_agent(const char *path, int64_t timeout_ms, struct error *err)
{
    (void)path, (void)timeout_ms, (void)err;
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    require(write(ends[1], from_agent.data, from_agent.size) == (ssize_t)from_agent.size);
    shutdown(ends[1], SHUT_WR);
    close_fd(&agent_end);
    agent_end = ends[1];
    return ends[0];
}
REPLACE(stream_connect_untrusted, connect_agent);

static bool send_back(const void *data, size_t size, void *fd, struct error *err)
{
    require(size > 0 && size <= from_agent.size);
    return !fd || channel_send(*(int *)fd, data, size, 0, err);
}

enum use {
    DIAL,
    EXEC,
    STREAM,
    CALL, /* and above, each method in turn */
};

static bool use_channel(uint8_t use, struct error *err)
{
    if (use == DIAL) {
        auto_close int fd = channel_dial("", 1, PATIENCE_MS, err);
        return fd >= 0;
    }
    int status;
    if (use == EXEC)
        return channel_exec("", &(Cube__AgentExec)CUBE__AGENT_EXEC__INIT, send_back, NULL, &status,
                            PATIENCE_MS, err);
    if (use == STREAM) {
        auto_close int fd = channel_open("", "Export", NULL, NULL, PATIENCE_MS, err);
        bool whole = fd >= 0 && channel_receive(fd, send_back, &fd, PATIENCE_MS, err);
        channel_send_end(fd, whole ? NULL : err, 0, NULL);
        return whole;
    }
    const ProtobufCServiceDescriptor *agent = &cube__agent__descriptor;
    const ProtobufCMethodDescriptor *method = &agent->methods[(use - CALL) % agent->n_methods];
    auto_message ProtobufCMessage *reply = NULL;
    bool answered = channel_call("", method->name, NULL, &reply, PATIENCE_MS, err);
    require(answered ? reply && reply->descriptor == method->output : !reply);
    /* As a node passes an answer on. */
    channel_write_reply(agent_end, reply, answered ? NULL : err, 0, NULL);
    return answered;
}

/* The input is a use, and all that the agent sends. A failure can be shown to a client. */
static bool run_channel(struct input input)
{
    uint8_t use = input_byte(&input);
    from_agent = input_cut(&input, SOCKET_ROOM);
    struct error err = {0};
    if (use_channel(use, &err))
        return true;
    auto_json json_t *shown = json_string(err.message);
    require(err.code > ERROR_NONE && err.code < ERROR_CODE_COUNT && shown);
    return false;
}

static void seed_channel(void)
{
    Cube__ChannelReply reply = CUBE__CHANNEL_REPLY__INIT, refusal = reply;
    refusal.code = ERROR_UNAVAILABLE;
    refusal.port_closed = true;
    /* Each of these bytes becomes three, so the message is cut: at each byte of a character. */
    refusal.message = memset((char[ERROR_MESSAGE_MAX]){0}, 0xff, ERROR_MESSAGE_MAX - 1);
    for (int i = 0; i < 3; refusal.message[i++] = 'a') {
        seed_add_value((uint8_t){DIAL});
        add_framed(&refusal);
        seed_end(false);
    }
    seed_add_value((uint8_t){DIAL});
    add_framed(&reply);
    seed_end(true);

    Cube__AgentExecEvent event = CUBE__AGENT_EXEC_EVENT__INIT;
    event.output = event.errors = (ProtobufCBinaryData){1, (uint8_t *)"a"};
    seed_add_value((uint8_t){EXEC});
    add_framed(&reply);
    add_framed(&event);
    event.ended = true;
    add_framed(&event);
    seed_end(true);

    for (uint32_t code = ERROR_NONE; code <= ERROR_INTERNAL; code++) {
        Cube__ChannelChunk chunk = CUBE__CHANNEL_CHUNK__INIT, end = chunk;
        chunk.data = event.output;
        end.code = code;
        seed_add_value((uint8_t){STREAM});
        add_framed(&reply);
        add_framed(&chunk);
        add_framed(&end);
        seed_end(code == ERROR_NONE);
    }

    Cube__AgentInfo info = CUBE__AGENT_INFO__INIT;
    info.envd_version = ENVD_VERSION;
    auto_free uint8_t *packed = message_pack(&info, &reply.body.len);
    reply.body.data = packed;
    seed_add_value((uint8_t){CALL});
    add_framed(&reply);
    seed_end(true);
}

const struct fuzz_target peer_targets[] = {
    {"rpc-server", "common/rpc/server.c common/rpc/session.c common/rpc/replay.c", run_server,
     seed_server},
    {"agent-channel", "common/channel/channel.c", run_channel, seed_channel},
    {0},
};
