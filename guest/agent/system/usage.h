#pragma once

#include "common/base/error.h"
#include "proto/agent.pb-c.h"

/* What the sandbox uses now, from /proc and the root file system. */
bool usage_read(Cube__AgentMetrics *metrics, struct error *err);
