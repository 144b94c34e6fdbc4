/* Named clusters, each with its address and key, in $XDG_CONFIG_HOME/cubicle/contexts.json. */
#pragma once

#include "cubectl/frame/command.h"

/* Names a context, as --context does. */
#define CONTEXT_VARIABLE "CUBE_CONTEXT"

/* The cluster to call, as an object with the SDKs' variables; or NULL. It is the first of: the
 * context that is named, what those variables say, the current context, and this home's. */
json_t *context_settings(struct error *err);

extern const struct command context_commands[];
