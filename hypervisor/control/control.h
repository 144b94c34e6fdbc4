/* The VMM's side of proto/vmm.proto. */
#pragma once

#include "common/base/error.h"

/* Reads a VmmStart from `connection`, enters the jail, starts the machine and replies. Then serves
 * requests until the process ends. Returns only on failure, which the caller has been told of. */
void control_run(int connection, struct error *err);
