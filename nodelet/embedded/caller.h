/* The connection to libcubicle; proto/embedded.proto has the messages. */
#pragma once

#include "common/base/message.h"
#include "proto/embedded.pb-c.h"

enum {
    CALLER_FD = 3
};

/* Waits. NULL with ERROR_TIMEOUT, or once the caller has gone. */
Cube__EmbeddedRequest *caller_read(int64_t timeout_ms, struct error *err);

/* A reply that points into `failure`, or an empty one if that is NULL. */
Cube__EmbeddedReply caller_outcome(const struct error *failure);

/* These do nothing if the caller has gone. */
void caller_reply(const Cube__EmbeddedReply *reply);
void caller_fail(const struct error *failure);
/* A line for the user. */
void caller_note(const char *format, ...) printf_like(1, 2);

/* While it is set, the caller's hanging up ends this process, whatever that is waiting for. */
void caller_is_vital(bool vital);
