#pragma once

#include "cubectl/frame/command.h"

/* node list, show, token, remove and prune. */
extern const struct command node_commands[];
