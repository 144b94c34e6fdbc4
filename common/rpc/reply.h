#pragma once

#include "common/base/message.h"
#include "proto/rpc.pb-c.h"

/* Fails with the reply's error, if it has one. Otherwise, unless `body` is NULL, it is the address
 * of a pointer that gets a message of this type. */
bool rpc_reply_open(const Cube__RpcReply *reply, const ProtobufCMessageDescriptor *type, void *body,
                    struct error *err);
