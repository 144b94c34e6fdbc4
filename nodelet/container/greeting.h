/* What a container's agent needs to outlast its commands and explain their failures, and cannot get
 * for itself: first call on the container's CPU time, and the count of kills for lack of memory. */
#pragma once

#include "nodelet/machine/machine.h"

/* Does not wait. The container works without either, so a failure is only logged. */
void greeting_give(const struct machine *machine);
