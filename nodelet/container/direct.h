/* The helper's start of a container with no OCI runtime. The first process makes its network
 * namespace while the helper mounts its root, and the switch makes its link meanwhile.
 *
 * Standard input is a packet socket to the nodelet, which sends the compiled filter on it. The
 * first process sends its pid once it can take a link, and tells of a failure on the console. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

struct direct {
    int users; /* the container's user namespace */
    int go;
};

/* Starts the first process, which has `listener` from then on. */
bool direct_begin(struct direct *direct, uid_t root, uint32_t memory_mb, int listener,
                  struct error *err);
/* Once SPEC_STAGE is laid out: lets it go on, and waits for the nodelet to hang up. Until then the
 * pid cannot become another process's. */
bool direct_finish(const struct direct *direct, struct error *err);
