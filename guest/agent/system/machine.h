/* The agent's duties where it is the init of a whole machine. All of these block. */
#pragma once

#include "common/base/error.h"

/* Stacks the erofs `layers` (devices, comma-separated, lowest first) under the ext4 `disk`, makes
 * that the root, and mounts the kernel's file systems in it. */
bool machine_boot(const char *layers, const char *disk, struct error *err);
/* False in a container, where the calls below fail or do nothing. */
bool machine_booted(void);

/* The upper folder of the root, which stays open, or -1. */
int machine_upper_folder(struct error *err);
/* Makes the kernel's next random numbers depend on these bytes. */
bool machine_reseed(const void *entropy, size_t size, struct error *err);
bool machine_set_clock(int64_t wall_ns, struct error *err);
bool machine_drop_caches(struct error *err);
/* Waits. Runs `flush` on a worker, and then blocks writes to the disk, unless it has been thawed
 * meanwhile by a host that gave up. Both are for the loop's thread, and safe to repeat. */
bool machine_freeze(bool (*flush)(void *argument, struct error *err), void *argument,
                    struct error *err);
bool machine_thaw(struct error *err);
