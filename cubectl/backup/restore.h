#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

/* Both return the backup's manifest, or NULL. */

/* Reads all of a backup, and changes nothing. */
json_t *restore_check(const char *path, struct error *err);

/* Makes it this home's control plane. Nothing is changed until all of it has been checked, and what
 * it replaces is moved to the folder that the manifest's `replaced` then names. A home that has a
 * database is refused unless `replace` is set. */
json_t *restore_apply(const char *path, bool replace, struct error *err);
