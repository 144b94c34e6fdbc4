/* This host's boundary: the built-in ranges, the operator's, and its own addresses as they change.
 */
#pragma once

#include "common/net/boundary.h"

/* Puts it in force, and keeps it up to date from then on. */
bool perimeter_start(struct error *err);
/* Valid until the next wait. */
const struct boundary *perimeter(void);
