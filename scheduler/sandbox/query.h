/* Lists of sandboxes. */
#pragma once

#include "common/base/table.h"
#include "proto/control.pb-c.h"

/* One page of the struct records in `records` that match, on the heap. Pages are marked by the last
 * sandbox's place in the order, so one that comes or goes between them shifts no other. */
Cube__SandboxPage *query_sandboxes(const struct table *records, const Cube__SandboxQuery *query);
