#pragma once

#include "cubectl/frame/command.h"

/* up, join, down, status and env. */
extern const struct command cluster_commands[];
