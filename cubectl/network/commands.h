#pragma once

#include "cubectl/frame/command.h"

extern const struct command network_commands[];
