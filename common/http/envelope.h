/* A client's side of a Connect stream, in which each JSON message follows its flags and length. */
#pragma once

#include "common/base/json.h"
#include "common/http/client.h"

#define ENVELOPE_TYPE "application/connect+json"

/* On the heap. */
char *envelope_pack(const json_t *message, size_t *size);
/* Waits for the reply's next message. Returns its text, on the heap with a NUL after it, or NULL.
 * `last` says that it is the one that ends the stream. */
char *envelope_read(struct http_client *client, size_t max_size, bool *last, struct error *err);
