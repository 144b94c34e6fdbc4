/* The disk space that a team keeps when nothing of it runs: its paused sandboxes, snapshots,
 * templates' builds and volumes. */
#pragma once

#include "common/base/error.h"

/* In MiB, rounded up. */
bool storage_used(const char *team, int64_t *mib, struct error *err);

/* Whether the team's quota has room for `more` bytes, or for any at all if that is 0 because the
 * size is not known yet. Being over it is ERROR_QUOTA. Neither waits. */
bool storage_check(const char *team, uint64_t more, struct error *err);
