/* Protobuf messages in a form that any bytes are, and that a change of one byte changes a little.
 * Their texts come from a vocabulary, from the input, or from earlier replies, so a script can name
 * what it has made. */
#pragma once

#include "common/base/message.h"
#include "tests/fuzz.d/target.h"

/* Takes a message of that type off the front. The caller frees it. */
void *script_read(const ProtobufCMessageDescriptor *type, struct input *input);
/* Notes a message's texts and 64-bit numbers. A script names the latest as $Message.field. */
void script_remember(const void *message);

/* Adds to `out` the form of `text`, such as "ref{team=default id=$SandboxSpec.id} count=2". */
void script_write(const ProtobufCMessageDescriptor *type, const char *text, struct evbuffer *out);
/* Both in turn. */
void *script_message(const ProtobufCMessageDescriptor *type, const char *text);
