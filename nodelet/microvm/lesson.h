/* What the rehearsals of a saved boot add to its record. */
#pragma once

#include "nodelet/machine/machine.h"
#include "proto/vmm.pb-c.h"

/* Notes the machine's working set and its agent's version in the checkpoint that it was restored
 * from. Waits. */
bool lesson_learn(struct machine *machine, const char *checkpoint, struct error *err);

/* Leaves in `set` only those written pages that are in `earlier` too. Each costs every copy a page
 * of memory, and which ones a guest writes depends on where its kernel happens to run a task. */
void lesson_keep_common(Cube__VmmWorkingSet *set, const Cube__VmmWorkingSet *earlier);
