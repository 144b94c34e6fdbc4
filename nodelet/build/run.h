/* Steps that run a command. Each gets a machine of its own on the stage's layers, under the team's
 * network policy, and what it wrote comes back as an archive. */
#pragma once

#include "nodelet/build/stage.h"

/* For SHELL and EXEC. Waits. */
bool run_step(struct stage *stage, const Cube__BuildStep *step, struct error *err);
