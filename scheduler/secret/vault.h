/* Encryption at rest: AES-256-GCM under HOME/scheduler/secrets.key. A sealed value is a version
 * byte, a nonce, the cipher text and a tag. It opens only for the team that it was sealed for. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/base/error.h"

/* Loads the key. If there is none it makes one, unless the key is `in_use`. Blocks. */
bool vault_open(const char *path, bool in_use, struct error *err);

/* The bytes are on the heap. */
ProtobufCBinaryData vault_seal(const char *team, const char *value);
/* A heap string, or NULL with ERROR_CORRUPT. */
char *vault_unseal(const char *team, const void *sealed, size_t size, struct error *err);
