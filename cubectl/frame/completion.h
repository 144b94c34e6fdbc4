/* Shell completion. Each shell's script only asks `cubectl completion words -- WORD...`, so it
 * knows the commands of whichever cubectl is installed. */
#pragma once

#include "cubectl/frame/command.h"

/* Prints a shell's script; or, for "words", what could stand in place of the last, one a line. */
bool completion_run(struct invocation *call, struct error *err);
