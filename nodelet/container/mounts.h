/* The file tree of a container that has no runtime, made by its first process in its own mount
 * namespace. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

/* SPEC_STAGE must be laid out. Makes every mount, sets the sysctls, moves into the new root, and
 * lets go of the host's. `memory_mb` limits /dev/shm, unless it is zero. */
bool mounts_enter(const json_t *spec, uint32_t memory_mb, struct error *err);
