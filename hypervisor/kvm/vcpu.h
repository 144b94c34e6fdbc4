/* The vCPUs of a VM, each on a thread of its own. They start stopped, and last as long as the
 * process. */
#pragma once

#include "hypervisor/kvm/cpuid.h"
#include "hypervisor/kvm/vm.h"

struct vcpus;

/* Called on vCPU threads, several at once. The data of a read starts zeroed. */
struct vcpu_handlers {
    void (*port)(void *context, uint16_t port, uint8_t *data, uint32_t size, bool write);
    void (*memory)(void *context, uint64_t address, uint8_t *data, uint32_t size, bool write);
    /* The guest cannot go on. Must not return. */
    void (*end)(void *context, const char *reason, bool failed);
    void *context;
};

struct vcpus *vcpus_create(struct vm *vm, uint32_t count, const struct cpuid *cpuid,
                           const struct vcpu_handlers *handlers, struct error *err);
/* For reading and setting the state of a stopped vCPU. */
int vcpus_fd(const struct vcpus *vcpus, uint32_t index);

void vcpus_run(struct vcpus *vcpus);
/* Returns when every vCPU is out of the guest with no instruction half done. */
void vcpus_stop(struct vcpus *vcpus);
