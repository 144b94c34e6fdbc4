/* cubectl template build. */
#pragma once

#include "cubectl/frame/command.h"

extern const struct command_option build_options[];

bool build_command(struct invocation *call, struct error *err);
