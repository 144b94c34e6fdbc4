/* What the node's running sandboxes have been promised, against its settings. The scheduler keeps
 * the same sums; these hold even if it is wrong. A full node is ERROR_UNAVAILABLE. */
#pragma once

#include "nodelet/machine/machine.h"

/* Counts one more sandbox, if it fits and the host has memory to spare. */
bool capacity_reserve(const struct machine_resources *resources, struct error *err);
/* Counts one that is already running. */
void capacity_assume(const struct machine_resources *resources);
void capacity_release(const struct machine_resources *resources);

/* Memory is overcommitted, so this is what stops a node whose sandboxes do use theirs. */
bool capacity_check_host(struct error *err);

/* What the host really has, now. All zeros if that cannot be read. */
Cube__NodeSupply capacity_host_memory(void);
Cube__NodeSupply capacity_host_disk(void);
/* What the disks of running sandboxes may add up to. Only the scheduler holds them to it. */
uint64_t capacity_disk_mb(void);
