/* The file tree of a rootless container, made by its first process in its own mount namespace. */
#pragma once

#include "common/base/error.h"
#include "nodelet/rootless/init.h"

/* Descriptors of what the plan names. They close when the agent starts. */
struct mount_sources {
    int lower, upper, work;
};

bool mounts_open(const struct init_plan *plan, struct mount_sources *sources, struct error *err);
/* Makes every mount, moves into the new root, and lets go of the host's. */
bool mounts_enter(const struct init_plan *plan, const struct mount_sources *sources,
                  struct error *err);
