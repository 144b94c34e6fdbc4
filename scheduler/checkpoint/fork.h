#pragma once

#include "common/base/error.h"
#include "proto/control.pb-c.h"

enum {
    FORK_COUNT_MAX = 100
};

/* Saves a running sandbox once and starts each child from that. Waits. NULL if no child could be
 * tried; otherwise one result a child, on the heap, and a child exists only if its result says so.
 * The saved state is not kept as a snapshot. */
Cube__ForkResults *fork_sandbox(const Cube__ForkRequest *request, struct error *err);
