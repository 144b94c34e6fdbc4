/* A container's host name. The node sets it from outside, so that nothing inside needs
 * CAP_SYS_ADMIN. */
#pragma once

#include "nodelet/machine/machine.h"

bool host_name_set(const struct machine *machine, const char *name, struct error *err);
