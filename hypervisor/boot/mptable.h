/* The table from which a kernel without ACPI learns of its CPUs and interrupt lines (Intel's
 * MultiProcessor Specification 1.4). */
#pragma once

#include "hypervisor/memory/guest.h"

/* `cpus` is below 255. */
void mptable_write(struct guest_memory *memory, uint32_t cpus);
