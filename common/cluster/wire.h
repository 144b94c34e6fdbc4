/* Messages on a link. Every call waits. */
#pragma once

#include "common/base/message.h"
#include "common/http/transport.h"

/* They have the form of those in common/loop/stream.h. A read's time-out is for the whole. */
bool wire_write_message(struct transport *link, const void *message, int64_t timeout_ms,
                        struct error *err);
void *wire_read_message(struct transport *link, const ProtobufCMessageDescriptor *type,
                        size_t max_size, int64_t timeout_ms, struct error *err);
/* An RpcReply: `failure` unless that is NULL, else `body`, which may be NULL too. */
bool wire_write_reply(struct transport *link, const void *body, const struct error *failure,
                      int64_t timeout_ms);
/* Reads one, and fails with its error. `type` and `body` may be NULL. */
bool wire_read_reply(struct transport *link, const ProtobufCMessageDescriptor *type, void *body,
                     int64_t timeout_ms, struct error *err);
