/* A paused sandbox that comes from another node. */
#pragma once

#include "nodelet/sandbox/sandbox.h"

/* Makes `draft`, a synced copy of its folder, the folder of a paused sandbox with no machine. It
 * takes the place of any sandbox of that id. Waits. */
bool arrival_take(const char *id, const char *draft, struct error *err);
