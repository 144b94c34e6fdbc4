/* A sandbox as clients see it, and what the routes about one share. */
#pragma once

#include "api-gw/frame/route.h"
#include "proto/control.pb-c.h"

enum {
    /* In seconds. A team's own limit is usually lower. */
    SANDBOX_TIMEOUT_MAX = INT32_MAX,
    /* E2B's defaults, before /v2 and since. */
    SANDBOX_TIMEOUT_V1 = 15,
    SANDBOX_TIMEOUT_V2 = 300,
};

/* A hundred years, in seconds. */
#define SANDBOX_RETENTION_MAX INT64_C(3153600000)

/* The caller's team and the path's {sandboxID}. It borrows from the request. */
Cube__SandboxRef sandbox_ref(const struct api_request *request);

/* What a client needs to use it: E2B's Sandbox. */
json_t *sandbox_view_connection(const Cube__Sandbox *sandbox);
/* E2B's ListedSandbox. */
json_t *sandbox_view_listed(const Cube__Sandbox *sandbox);
/* E2B's SandboxDetail. A viewer's key is not shown the token, which would let it run commands. */
json_t *sandbox_view_detail(const Cube__Sandbox *sandbox, enum api_access access);

/* "memory", "files" or "frozen". */
const char *saved_state_name(Cube__SavedState saved);
