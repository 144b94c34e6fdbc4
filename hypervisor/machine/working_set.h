/* Every copy of a snapshot touches much the same pages first, and each first touch is an exit from
 * the guest. So one copy notes them, and later ones map them ahead, in bulk. It is only a hint: a
 * wrong set costs time and memory, and changes nothing that the guest sees. */
#pragma once

#include "hypervisor/machine/machine.h"

enum {
    WORKING_SET_READ_PAGES_MAX = 32768,
    /* These become private to each copy. */
    WORKING_SET_WRITTEN_PAGES_MAX = 1024,
};

/* Before the machine first runs: keeps pages that the guest has not touched out of the set, where
 * the host can. */
void working_set_watch(struct machine *machine);
/* The pages in use since the restore, as a message to free; NULL on failure. The machine is
 * stopped. */
Cube__VmmWorkingSet *working_set_take(struct machine *machine, struct error *err);
/* Before the machine first runs. */
void working_set_load(struct machine *machine, const Cube__VmmWorkingSet *set);
