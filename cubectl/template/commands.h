#pragma once

#include "cubectl/frame/command.h"

extern const struct command template_commands[];
