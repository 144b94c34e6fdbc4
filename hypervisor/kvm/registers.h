/* The state of one stopped vCPU, to and from a snapshot. */
#pragma once

#include "hypervisor/kvm/vm.h"

/* What it puts in `state` is on the heap, and is the message's even on failure. */
bool registers_save(struct vm *vm, int vcpu, Cube__VmmVcpu *state, struct error *err);
/* The vCPU is new and has its CPUID. `first` is the vCPU that is restored first, perhaps this one;
 * the others take their TSC from it. */
bool registers_restore(struct vm *vm, int vcpu, int first, const Cube__VmmVcpu *state,
                       struct error *err);
