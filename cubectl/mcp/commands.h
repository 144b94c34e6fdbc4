#pragma once

#include "cubectl/frame/command.h"

extern const struct command mcp_commands[];
