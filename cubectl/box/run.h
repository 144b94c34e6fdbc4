/* `cubectl run`: libcubicle, with this process's signals and terminal. */
#pragma once

#include "cubectl/frame/command.h"

/* Every option but --quiet goes to the library as it is. The exit status is the command's, or as
 * with timeout(1): 124 after the time-out, 125 if the sandbox failed, 127 if the command could not
 * be started. */
bool run_in_sandbox(struct invocation *call, struct error *err);
