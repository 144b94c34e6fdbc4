/* The latest mark that the scheduler gave this node, kept in HOME/node/mark. By it a scheduler
 * whose database was lost or restored knows not to delete what it has no record of. */
#pragma once

#include "proto/node.pb-c.h"

/* After the sandboxes are recovered. A node that has some under a new name shows a mark that no
 * scheduler knows. */
void mark_load(void);
/* NULL if there is none yet. To read until the next mark_take. */
Cube__HistoryMark *mark_current(void);
/* Takes NULL. Waits if the mark is new. */
void mark_take(const Cube__HistoryMark *mark);
