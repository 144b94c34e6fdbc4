/* Moves volumes off a node. Volumes that a sandbox mounts together, and all the sandboxes that
 * mount them, go to one node or stay. */
#pragma once

#include "scheduler/move/report.h"

bool move_volumes_open(struct error *err);

/* Moves the volume, with all that is tied to it, off the report's node. Waits. */
void move_volume(struct report *report, const char *id);
/* Removes the copies that moves left on nodes which were out of reach. Waits. */
void move_volumes_sweep(void);
