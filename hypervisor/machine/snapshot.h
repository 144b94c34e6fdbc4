/* A stopped machine, to and from a VmmState and the layers of its memory and disk. */
#pragma once

#include "hypervisor/machine/machine.h"

enum {
    SNAPSHOT_VERSION = 1
};

/* Takes `disk_top` and borrows `memory_layer`. Returns a message to free, or NULL; either way the
 * machine can go on, and a later save is whole. */
Cube__VmmSaved *snapshot_save(struct machine *machine, const Cube__VmmSave *request, int disk_top,
                              int memory_layer, struct error *err);
/* What a save says of the disk's layers, and no more. */
Cube__VmmSaved *snapshot_list_disk(const struct machine *machine);

/* The half of a restore that comes before the VM exists: checks that the state suits this host and
 * machine, takes its CPUID, and maps its memory. Returns a message to free, or NULL. */
Cube__VmmState *snapshot_open(struct machine *machine, struct guest_memory *memory,
                              const Cube__VmmStart *start, struct error *err);
/* The other half. `working_set` may be NULL. */
bool snapshot_restore(struct machine *machine, const Cube__VmmState *state,
                      const Cube__VmmWorkingSet *working_set, struct error *err);
