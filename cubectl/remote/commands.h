/* Commands that reach into a running sandbox. */
#pragma once

#include "cubectl/frame/command.h"

extern const struct command remote_commands[];

/* Those that have a file of their own. */
bool remote_copy(struct invocation *call, struct error *err);
bool remote_forward(struct invocation *call, struct error *err);
bool remote_ssh_config(struct invocation *call, struct error *err);
bool remote_ssh_proxy(struct invocation *call, struct error *err);
