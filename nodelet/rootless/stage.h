/* What a rootless container's first process lays out in SPEC_STAGE for itself. */
#pragma once

#include "common/base/error.h"

struct stage {
    /* Root's rights on the host end at the new user namespace, so the agent comes as a detached
     * mount, and the overlay's folders are named from the current one. With a disk_mb the last two
     * are not used. */
    int agent;
    const char *lower, *upper, *work;
    bool durable; /* syncing a file is to mean something */
    uint32_t disk_mb;
    /* stage_open sets these. They close when the agent starts. */
    int lower_fd, upper_fd, work_fd;
};

/* Before the process changes its ids, since the container's root may not reach the folders. */
bool stage_open(struct stage *stage, struct error *err);
/* After that. */
bool stage_lay_out(const struct stage *stage, struct error *err);
