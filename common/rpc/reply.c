#include "common/rpc/reply.h"

bool rpc_reply_open(const Cube__RpcReply *reply, const ProtobufCMessageDescriptor *type, void *body,
                    struct error *err)
{
    if (reply->code)
        return error_set(err, reply->code < ERROR_CODE_COUNT ? reply->code : ERROR_INTERNAL, "%s",
                         reply->message);
    if (!body)
        return true;
    void *output = message_unpack(type, reply->body.data, reply->body.len);
    *(void **)body = output;
    return output || error_set(err, ERROR_INTERNAL, "the reply is not a %s", type->short_name);
}
