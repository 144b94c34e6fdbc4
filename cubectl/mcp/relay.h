/* One MCP message carried to the gateway, and its answers to standard output. */
#pragma once

#include <signal.h>

#include "common/base/error.h"
#include "common/base/json.h"

/* Once, before any fork: processes then take turns to write. */
bool relay_prepare(struct error *err);

/* `message` is `text` parsed, or NULL if it is not JSON. Every failure becomes an error response,
 * and nothing is written once *cancelled is set. Blocks. */
void relay_message(const char *text, size_t size, const json_t *message,
                   const volatile sig_atomic_t *cancelled);
/* Writes an error response. `message` may be NULL. */
void relay_refuse(const json_t *message, int code, const char *cause);
