#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

/* Writes the control plane of this home to `path`, whether or not the scheduler runs. The file is
 * private, and appears only once it is whole and synced. Returns its manifest, or NULL. */
json_t *backup_write(const char *path, struct error *err);
