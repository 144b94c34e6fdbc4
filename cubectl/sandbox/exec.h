#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

/* Runs `process`, an envd ProcessConfig, and copies its output to ours. `user` may be NULL. SIGINT
 * and SIGTERM kill it. */
bool exec_in_sandbox(const char *id, json_t *process, const char *user, int *exit_status,
                     struct error *err);
