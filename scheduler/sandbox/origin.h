/* What a new sandbox starts from. */
#pragma once

#include "common/base/error.h"
#include "proto/sandbox.pb-c.h"

/* A copy of `wanted` with the template or snapshot that its alias names filled in, or NULL. A
 * template wins over a snapshot of the same name. */
Cube__Sandbox *origin_draft(const Cube__Sandbox *wanted, struct error *err);

/* Saved state cannot be resized: `cpus` and `memory_mib` must be zero or what `saved` has. */
bool origin_check_size(const Cube__SandboxSpec *saved, uint32_t cpus, uint32_t memory_mib,
                       struct error *err);
