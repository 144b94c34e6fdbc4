/* Ownership of protobuf-c messages. An unpacked or copied message is one heap object. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/base/cleanup.h"
#include "common/base/error.h"

/* Takes NULL. */
void message_free(void *message);

static inline void cleanup_message(void *variable)
{
    message_free(*(void **)variable);
}

#define auto_message auto_cleanup(cleanup_message)

/* The wire form, on the heap. */
uint8_t *message_pack(const void *message, size_t *size);
/* NULL if the bytes are not such a message. */
void *message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size);
/* Replaces a string of an unpacked message with a copy of `text`. */
void message_set_text(char **field, const char *text);
/* A deep copy. */
void *message_copy(const void *message);

/* A message as a file. Saving is atomic, durable and private (0600); both block. */
bool message_save(const char *path, const void *message, struct error *err);
void *message_load(const char *path, const ProtobufCMessageDescriptor *type, struct error *err);
