/* Doing once, for a template, what each of its sandboxes will do first. All of it only saves time
 * and memory, so a failure is at most logged. */
#pragma once

#include "nodelet/checkpoint/checkpoint.h"

/* Fills a new machine's caches. One with its own kernel, which is about to be saved, also gets to
 * finish what it has put off, or every copy would do that for itself. */
void rehearsal_warm(const struct machine *machine);

/* Takes a few copies of the saved boot in `folder` through a claim and a first command, for their
 * backend to learn from. */
void rehearsal_run(const char *folder, const Cube__StoredCheckpoint *manifest);
