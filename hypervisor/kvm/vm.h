/* A KVM virtual machine: its memory slots, interrupt controllers and clock. */
#pragma once

#include <linux/kvm.h>

#include "hypervisor/memory/guest.h"
#include "proto/vmm.pb-c.h"

struct vm {
    int kvm; /* /dev/kvm, borrowed */
    int fd;
    struct guest_memory *memory;
    uint32_t read_only_slots;
};

/* An ioctl whose failure is an error that names it. */
#define kvm_call(fd, request, argument, err)                                                       \
    kvm_call_named(fd, request, #request, (uintptr_t)(argument), err)
bool kvm_call_named(int fd, unsigned long request, const char *name, uintptr_t argument,
                    struct error *err);

/* Reads one of KVM's structures into a heap buffer, which is `state`'s even on failure. If `state`
 * already has a buffer, that is the ioctl's input. */
bool kvm_state_get(int fd, unsigned long request, const char *name, size_t size,
                   ProtobufCBinaryData *state, struct error *err);
/* Refuses a state of any other size. */
bool kvm_state_set(int fd, unsigned long request, const char *name, size_t size,
                   const ProtobufCBinaryData *state, struct error *err);

/* Opens /dev/kvm and checks that it has what we use. -1 on failure. */
int kvm_open(struct error *err);

/* Makes a VM with `memory` as its RAM, and logs which pages it writes. */
bool vm_create(struct vm *vm, int kvm, struct guest_memory *memory, struct error *err);
/* Shows the guest one more range, which it cannot change: its writes go to the vCPU's handler. */
bool vm_map_read_only(struct vm *vm, uint64_t address, void *host, uint64_t size,
                      struct error *err);
/* After the memory and before the vCPUs. */
bool vm_create_interrupts(struct vm *vm, struct error *err);
/* Has a 32-bit write at `address` signal an eventfd, without leaving the kernel: a write of *value,
 * or any if that is NULL. */
bool vm_add_doorbell(struct vm *vm, uint64_t address, const uint32_t *value, int fd,
                     struct error *err);
/* One edge on a line. Safe on any thread. */
void vm_interrupt(struct vm *vm, uint32_t line);

/* Adds the pages that vCPUs wrote since the last call to memory->dirty. No vCPU may be running. */
bool vm_collect_dirty(struct vm *vm, struct error *err);

/* The interrupt controllers and the clock. Restore them after the vCPUs, before any runs. */
bool vm_save(struct vm *vm, Cube__VmmState *state, struct error *err);
bool vm_restore(struct vm *vm, const Cube__VmmState *state, struct error *err);
