#include "common/channel/channel.h"

#include "common/base/text.h"
#include "common/channel/untrusted.h"

enum {
    FRAMED_CHUNK_MAX = 2 * CHANNEL_CHUNK_MAX + CHANNEL_ERROR_MAX,
    LOG_REPLY_MAX = 512 << 10,
};

/* The peer chose the code and the text. */
static bool fail_as_peer(uint32_t code, const char *message, struct error *err)
{
    auto_free char *text = text_to_utf8(message, strnlen(message, ERROR_MESSAGE_MAX / 2));
    return error_set(err, code < ERROR_CODE_COUNT ? (enum error_code)code : ERROR_INTERNAL, "%s",
                     text);
}

static bool unreachable(struct error *err)
{
    if (err) {
        if (err->code != ERROR_TIMEOUT)
            err->code = ERROR_UNAVAILABLE;
        err->system_errno = 0;
    }
    return error_prefix(err, "reach the sandbox's agent");
}

bool channel_check_reply(const Cube__ChannelReply *reply, struct error *err)
{
    if (reply->code == ERROR_NONE)
        return true;
    fail_as_peer(reply->code, reply->message, err);
    if (err && reply->port_closed)
        err->system_errno = ECONNREFUSED;
    return false;
}

static Cube__ChannelReply *read_reply(int fd, size_t max_size, int64_t timeout_ms,
                                      struct error *err)
{
    Cube__ChannelReply *reply =
        untrusted_read(fd, &cube__channel_reply__descriptor, max_size, timeout_ms, err);
    if (!reply)
        unreachable(err);
    return reply;
}

bool channel_read_reply(int fd, int64_t timeout_ms, struct error *err)
{
    auto_message Cube__ChannelReply *reply = read_reply(fd, CHANNEL_ERROR_MAX, timeout_ms, err);
    return reply && channel_check_reply(reply, err);
}

/* NULL unless it is a success. */
static Cube__ChannelReply *hear_agent(int fd, size_t max_size, int64_t deadline, struct error *err)
{
    auto_message Cube__ChannelReply *reply = read_reply(fd, max_size, deadline_left(deadline), err);
    if (!reply)
        return NULL;
    reply->code = untrusted_code(reply->code);
    return channel_check_reply(reply, err) ? take_pointer(&reply) : NULL;
}

Cube__ChannelReply channel_reply_of(const struct error *failure)
{
    Cube__ChannelReply reply = CUBE__CHANNEL_REPLY__INIT;
    if (failure) {
        reply.code = failure->code == ERROR_NONE ? ERROR_INTERNAL : failure->code;
        reply.message = (char *)failure->message;
        reply.port_closed = channel_port_closed(failure);
    }
    return reply;
}

bool channel_write_reply(int fd, const void *body, const struct error *failure, int64_t timeout_ms,
                         struct error *err)
{
    Cube__ChannelReply reply = channel_reply_of(failure);
    auto_free uint8_t *packed = NULL;
    if (body && !failure) {
        packed = message_pack(body, &reply.body.len);
        reply.body.data = packed;
    }
    return stream_write_message(fd, &reply, timeout_ms, err);
}

bool channel_port_closed(const struct error *err)
{
    return err->code == ERROR_UNAVAILABLE && err->system_errno == ECONNREFUSED;
}

static int send_open(const char *channel, const Cube__ChannelOpen *open, int64_t deadline,
                     struct error *err)
{
    auto_close int fd = stream_connect_untrusted(channel, deadline_left(deadline), err);
    if (fd < 0 || !stream_write_message(fd, open, deadline_left(deadline), err)) {
        unreachable(err);
        return -1;
    }
    return take_fd(&fd);
}

int channel_dial(const char *channel, uint16_t port, int64_t timeout_ms, struct error *err)
{
    int64_t deadline = deadline_after(timeout_ms);
    Cube__ChannelOpen open = CUBE__CHANNEL_OPEN__INIT;
    open.port = port;
    auto_close int fd = send_open(channel, &open, deadline, err);
    auto_message Cube__ChannelReply *reply =
        fd < 0 ? NULL : hear_agent(fd, CHANNEL_ERROR_MAX, deadline, err);
    return reply ? take_fd(&fd) : -1;
}

/* All others hold a few numbers, or an error. */
static size_t reply_limit(const ProtobufCMessageDescriptor *type)
{
    if (type == &cube__agent_changes__descriptor)
        return CHANNEL_MESSAGE_MAX;
    return type == &cube__agent_log__descriptor ? LOG_REPLY_MAX : CHANNEL_ERROR_MAX;
}

int channel_open(const char *channel, const char *method, const void *request, void *reply,
                 int64_t timeout_ms, struct error *err)
{
    const ProtobufCMethodDescriptor *known =
        protobuf_c_service_descriptor_get_method_by_name(&cube__agent__descriptor, method);
    if (!known) {
        error_format(err, ERROR_INTERNAL, "the agent has no method %s", method);
        return -1;
    }
    int64_t deadline = deadline_after(timeout_ms);
    Cube__ChannelOpen open = CUBE__CHANNEL_OPEN__INIT;
    auto_free uint8_t *packed = request ? message_pack(request, &open.body.len) : NULL;
    open.method = (char *)method;
    open.body.data = packed;
    auto_close int fd = send_open(channel, &open, deadline, err);
    if (fd < 0)
        return -1;

    size_t limit = reply_limit(known->output);
    auto_message Cube__ChannelReply *answer = hear_agent(fd, limit, deadline, err);
    if (!answer)
        return -1;
    if (reply) {
        *(void **)reply =
            untrusted_unpack(known->output, answer->body.data, answer->body.len, limit);
        if (!*(void **)reply) {
            error_format(err, ERROR_INTERNAL, "the agent's reply to %s is malformed", method);
            return -1;
        }
    }
    return take_fd(&fd);
}

bool channel_call(const char *channel, const char *method, const void *request, void *reply,
                  int64_t timeout_ms, struct error *err)
{
    auto_close int fd = channel_open(channel, method, request, reply, timeout_ms, err);
    return fd >= 0;
}

static bool pass_on(const ProtobufCBinaryData *bytes, channel_sink *sink, void *context,
                    struct error *err)
{
    return !sink || bytes->len == 0 || sink(bytes->data, bytes->len, context, err);
}

bool channel_exec(const char *channel, const Cube__AgentExec *command, channel_sink *output,
                  void *context, int *status, int64_t timeout_ms, struct error *err)
{
    int64_t deadline = deadline_after(timeout_ms);
    auto_close int fd = channel_open(channel, "Exec", command, NULL, timeout_ms, err);
    if (fd < 0)
        return false;
    do {
        auto_message Cube__AgentExecEvent *event =
            untrusted_read(fd, &cube__agent_exec_event__descriptor, FRAMED_CHUNK_MAX,
                           deadline_left(deadline), err);
        if (!event)
            return error_prefix(err, "wait for the command");
        if (!pass_on(&event->output, output, context, err) ||
            !pass_on(&event->errors, output, context, err))
            return false;
        if (event->ended) {
            *status = event->status;
            return true;
        }
    } while (deadline_left(deadline) != 0);
    return error_set(err, ERROR_TIMEOUT, "the command did not end in time");
}

bool channel_send(int fd, const void *data, size_t size, int64_t timeout_ms, struct error *err)
{
    Cube__ChannelChunk chunk = CUBE__CHANNEL_CHUNK__INIT;
    for (size_t done = 0; done < size; done += chunk.data.len) {
        chunk.data.data = (uint8_t *)data + done;
        chunk.data.len = MIN(size - done, CHANNEL_CHUNK_MAX);
        if (!stream_write_message(fd, &chunk, timeout_ms, err))
            return false;
    }
    return true;
}

bool channel_send_end(int fd, const struct error *failure, int64_t timeout_ms, struct error *err)
{
    Cube__ChannelChunk chunk = CUBE__CHANNEL_CHUNK__INIT;
    if (failure) {
        chunk.code = failure->code == ERROR_NONE ? ERROR_INTERNAL : failure->code;
        chunk.message = (char *)failure->message;
    }
    return stream_write_message(fd, &chunk, timeout_ms, err);
}

bool channel_receive(int fd, channel_sink *sink, void *context, int64_t timeout_ms,
                     struct error *err)
{
    for (;;) {
        auto_message Cube__ChannelChunk *chunk =
            untrusted_read(fd, &cube__channel_chunk__descriptor, FRAMED_CHUNK_MAX, timeout_ms, err);
        if (!chunk)
            return false;
        if (chunk->code != ERROR_NONE)
            return fail_as_peer(chunk->code, chunk->message, err);
        if (chunk->data.len == 0)
            return true;
        if (!pass_on(&chunk->data, sink, context, err))
            return false;
    }
}
