/* One daemon of the local cluster, by its program's name. */
#pragma once

#include "common/base/error.h"

enum {
    SERVICE_COUNT = 5
};

/* Each needs only those before it. It ends with NULL. */
extern const char *const service_programs[SERVICE_COUNT + 1];

/* Whether every one accepts the settings in a file, given by its absolute path, or in the home. */
bool service_check_file(const char *path, struct error *err);
bool service_check_all(struct error *err);
/* Returns once it serves. Unless systemd runs it, its pid is in HOME/run/PROGRAM.pid and its log in
 * HOME/log. */
bool service_start(const char *program, struct error *err);
/* Returns once it has ended. One that is not running is a success. */
bool service_stop(const char *program, struct error *err);
/* The same for all, last first. Sandboxes go on. It goes on after a failure, and reports the first.
 */
bool service_stop_each(struct error *err);
/* Has a stopped one remove what it set up on this machine. */
bool service_clean(const char *program, struct error *err);
