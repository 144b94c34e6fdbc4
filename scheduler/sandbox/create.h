/* Makes a sandbox: admits it, places it, has the node start it, and stores it. */
#pragma once

#include "scheduler/sandbox/record.h"

/* `draft` says everything but the id, the tokens and the times; its `node`, if set, is the only one
 * that will do. `head` is the checkpoint that its history goes on from, or "". Waits, and returns a
 * copy of the record or NULL. A draft with the idempotency key of a sandbox that exists gives that
 * sandbox.
 *
 * Nothing is stored until the node has answered. If the scheduler dies first, the node reports a
 * sandbox that nobody knows, and is told to kill it. */
Cube__Sandbox *create_sandbox(const Cube__Sandbox *draft, const char *head, struct error *err);
