#pragma once

#include "cubectl/frame/command.h"

/* up, down, status and env. */
extern const struct command cluster_commands[];
