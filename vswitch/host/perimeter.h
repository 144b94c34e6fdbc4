/* This host's boundary: the built-in ranges, the operator's, and its own addresses as they change.
 */
#pragma once

#include "common/net/boundary.h"

/* Puts it in force, and keeps it up to date from then on. */
bool perimeter_start(struct error *err);
/* The same with no eBPF programs to tell. The user is the operator there, so the closed ranges that
 * the user names count as [network] allow. They must stay valid. */
bool perimeter_start_user_mode(const struct range *opened, size_t count, struct error *err);
/* Valid until the next wait. */
const struct boundary *perimeter(void);
