/* Protobuf's JSON mapping, driven by descriptors, for the field types that envd's messages use.
 * envd.MapEntry stands for a map and envd.Timestamp for Google's. */
#pragma once

#include <event2/buffer.h>

#include "common/base/message.h"

/* Appends the message. Text that is not UTF-8 gets U+FFFD. */
void proto_json_write(struct evbuffer *out, const void *message);

/* The message, which the caller frees, or NULL (ERROR_INVALID). Unknown fields are passed over, as
 * they are in the binary form, so that a newer client still works. */
void *proto_json_read(const ProtobufCMessageDescriptor *type, const char *text, size_t size,
                      struct error *err);

enum {
    PROTO_JSON_NAME_SIZE = 64
};

/* "exitCode" for exit_code. Returns `name`. */
char *proto_json_name(const ProtobufCFieldDescriptor *field, char name[PROTO_JSON_NAME_SIZE]);
