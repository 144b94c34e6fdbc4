/* Messages from a guest, or from a process that one may have taken over. A limit on their length is
 * not enough: two bytes on the wire can unpack to a hundred. */
#pragma once

#include "common/loop/stream.h"

/* As message_unpack, but NULL too if that takes over twice `max_size`, which is the limit on such a
 * message's length. */
void *untrusted_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                       size_t max_size);
/* As stream_read_message, with that limit. It lets the loop have a turn before each read, so a peer
 * that never pauses holds up nobody else. */
void *untrusted_read(int fd, const ProtobufCMessageDescriptor *type, size_t max_size,
                     int64_t timeout_ms, struct error *err);

/* The code to believe of one that a guest chose. It cannot say that a sandbox or a checkpoint is
 * missing, exists or is in another state, or that the caller has gone: daemons act on those. */
enum error_code untrusted_code(uint32_t code);
