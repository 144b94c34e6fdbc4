#include "common/cluster/wire.h"

#include <arpa/inet.h>

#include "common/base/alloc.h"
#include "common/rpc/reply.h"

enum {
    REPLY_MAX = 64 << 10
};

bool wire_write_message(struct transport *link, const void *message, int64_t timeout_ms,
                        struct error *err)
{
    size_t size;
    auto_free uint8_t *data = message_pack(message, &size);
    uint32_t length = htonl((uint32_t)size);
    struct iovec parts[] = {{&length, sizeof(length)}, {data, size}};
    return transport_write_parts(link, parts, ARRAY_SIZE(parts), timeout_ms, err);
}

static bool read_all(struct transport *link, void *data, size_t size, int64_t deadline,
                     struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            transport_read(link, (char *)data + done, size - done, deadline_left(deadline), err);
        if (count <= 0)
            return count == 0 && error_set(err, ERROR_UNAVAILABLE, "the connection was closed");
        done += (size_t)count;
    }
    return true;
}

void *wire_read_message(struct transport *link, const ProtobufCMessageDescriptor *type,
                        size_t max_size, int64_t timeout_ms, struct error *err)
{
    int64_t deadline = deadline_after(timeout_ms);
    uint32_t length;
    if (!read_all(link, &length, sizeof(length), deadline, err))
        return NULL;
    size_t size = ntohl(length);
    auto_free uint8_t *data = size <= max_size ? xmalloc(size) : NULL;
    if (data && !read_all(link, data, size, deadline, err))
        return NULL;
    void *message = data ? message_unpack(type, data, size) : NULL;
    if (!message)
        error_format(err, ERROR_INVALID, "the %s is malformed, or over %zu bytes", type->short_name,
                     max_size);
    return message;
}

bool wire_write_reply(struct transport *link, const void *body, const struct error *failure,
                      int64_t timeout_ms)
{
    Cube__RpcReply reply = CUBE__RPC_REPLY__INIT;
    auto_free uint8_t *data = body && !failure ? message_pack(body, &reply.body.len) : NULL;
    reply.body.data = data;
    if (failure) {
        reply.code = failure->code ? failure->code : ERROR_INTERNAL;
        reply.message = (char *)failure->message;
    }
    return wire_write_message(link, &reply, timeout_ms, NULL);
}

bool wire_read_reply(struct transport *link, const ProtobufCMessageDescriptor *type, void *body,
                     int64_t timeout_ms, struct error *err)
{
    auto_message Cube__RpcReply *reply =
        wire_read_message(link, &cube__rpc_reply__descriptor, REPLY_MAX, timeout_ms, err);
    return reply && rpc_reply_open(reply, type, body, err);
}
