/* The one machine of this process. It is never taken apart: after a failure, exit. All calls are
 * for the thread of the event loop. */
#pragma once

#include "hypervisor/kvm/vcpu.h"
#include "hypervisor/machine/board.h"
#include "hypervisor/memory/image.h"

enum {
    MACHINE_CPUS_MAX = 64,
    MACHINE_MEMORY_MIN_MB = 64,
    MACHINE_MEMORY_MAX_MB = 256 << 10,
};

struct machine {
    struct vm vm;
    struct cpuid cpuid;
    struct vcpus *vcpus;
    uint32_t cpus;
    struct board board;
    bool running;

    struct memory_image image; /* RAM as it was last saved or restored */
    struct disk *disk;
    uint64_t disk_top, *disk_sealed;
    size_t disk_sealed_count;
};

/* Builds the zeroed `machine` and boots or restores it, up to the point where it can run. Takes the
 * descriptors that `start` names, but for the control socket. The process exits when the guest
 * ends. */
bool machine_build(struct machine *machine, int kvm, const Cube__VmmStart *start,
                   struct error *err);

/* Each does nothing if it is so already. */
void machine_run(struct machine *machine);
void machine_stop(struct machine *machine);
