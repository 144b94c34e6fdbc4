#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

/* Sets the program and arguments of `process` to these words, of which there is at least one. */
bool exec_set_command(json_t *process, char *const *words, size_t count, struct error *err);

/* Runs `process`, an envd ProcessConfig, and copies its output to ours. `user` may be NULL. SIGINT,
 * SIGTERM and SIGHUP kill it. */
bool exec_in_sandbox(const char *id, json_t *process, const char *user, int *exit_status,
                     struct error *err);
/* The same on a PTY, which gets our input and follows the size of our terminal. */
bool exec_in_terminal(const char *id, json_t *process, const char *user, int *exit_status,
                      struct error *err);
