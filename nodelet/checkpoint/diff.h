/* How two states of one root file system differ, from the lists of their writable layers. */
#pragma once

#include "common/base/error.h"
#include "proto/agent.pb-c.h"
#include "proto/node.pb-c.h"

struct diff_side {
    const Cube__AgentChanges *changes;
    /* Gives the st_mode of a path that the list lacks, which the layers below may have, or 0. */
    bool (*look_up)(const char *path, uint32_t *mode, void *context, struct error *err);
    void *context;
};

/* A folder is listed as modified only for a change to itself, not to what it holds. What a removed
 * folder held is listed only as far as the lists know it. The caller frees the result. */
Cube__NodeDiff *diff_compute(const struct diff_side *before, const struct diff_side *after,
                             struct error *err);
