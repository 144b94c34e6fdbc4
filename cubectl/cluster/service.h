/* One daemon of the local cluster, by its program's name. */
#pragma once

#include "common/base/error.h"

/* Whether it accepts its settings. */
bool service_check(const char *program, struct error *err);
/* Returns once it serves, with its pid in HOME/run/PROGRAM.pid and its log in HOME/log. */
bool service_start(const char *program, struct error *err);
/* Returns once it has ended. One that is not running is a success. */
bool service_stop(const char *program, struct error *err);
/* Has a stopped one remove what it set up on this machine. */
bool service_clean(const char *program, struct error *err);
