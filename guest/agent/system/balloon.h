/* Whether a microVM's kernel tells the host of its free pages. It starts by going through all of
 * them, which would dirty memory in every idle copy, so that waits until there is something to
 * gain. Both block, and do nothing on a machine without the device. */
#pragma once

#include "common/base/error.h"

bool balloon_hold_back(struct error *err);
/* Safe to repeat. */
bool balloon_start(struct error *err);
