/* Loads Linux by the 64-bit boot protocol (Documentation/arch/x86/boot.rst), with no firmware. */
#pragma once

#include <linux/kvm.h>

#include "hypervisor/memory/guest.h"

enum {
    LINUX_COMMAND_LINE_SIZE = 2048
};

struct linux_boot {
    int kernel; /* an ELF vmlinux */
    int initrd; /* or -1 */
    const char *command_line;
    uint32_t cpus;
};

/* Puts the kernel and all that it expects into RAM, and gives its entry point. */
bool linux_load(struct guest_memory *memory, const struct linux_boot *boot, uint64_t *entry,
                struct error *err);
/* Changes the registers of a vCPU after reset into those with which the kernel is entered. */
void linux_entry_state(uint64_t entry, struct kvm_regs *general, struct kvm_sregs *special);
