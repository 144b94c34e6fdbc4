/* Decides which builds nodes keep: those that are running, have a tag, or that a sandbox was made
 * from. The rest go, within a minute. */
#pragma once

#include "common/loop/task.h"

void retention_start(void);
/* Has a pass run soon. */
void retention_run(void);

/* Held while a build is handed to a node, so that no list from before it arrives after it. */
struct task_mutex *retention_lock(void);
