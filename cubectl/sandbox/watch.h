#pragma once

#include "cubectl/frame/command.h"

/* `logs` and `top`. */
extern const struct command watch_commands[];
