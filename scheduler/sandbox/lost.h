/* Sandboxes whose node has gone. A lost one keeps its record, its id and its share of the quota
 * until it is killed or reaches its deadline, since its node may only be cut off. */
#pragma once

#include "scheduler/sandbox/record.h"

/* From now on, marks the running sandboxes of nodes that have been silent for too long. */
void lost_start(void);
/* Takes the mark off a locked record. Waits. */
bool lost_clear(struct record *record, struct error *err);
/* Removes the records of a node that will not return. Waits. */
bool lost_give_up(const char *node, struct error *err);
