#pragma once

#include "cubectl/frame/command.h"

extern const struct command team_commands[];
