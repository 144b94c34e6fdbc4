#include "hypervisor/machine/machine.h"

#include <sys/ioctl.h>

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/base/message.h"
#include "hypervisor/boot/linux.h"
#include "hypervisor/machine/snapshot.h"
#include "hypervisor/machine/working_set.h"

static void end(void *board, const char *reason, bool failed)
{
    (void)board;
    log_write(failed ? LOG_LEVEL_ERROR : LOG_LEVEL_INFO, "%s", reason);
    _exit(failed);
}

static bool check_size(const Cube__VmmStart *start, struct error *err)
{
    if (start->cpus < 1 || start->cpus > MACHINE_CPUS_MAX)
        return error_set(err, ERROR_INVALID, "a microVM has from 1 to %d CPUs, not %u",
                         MACHINE_CPUS_MAX, start->cpus);
    if (start->memory_mb < MACHINE_MEMORY_MIN_MB || start->memory_mb > MACHINE_MEMORY_MAX_MB)
        return error_set(err, ERROR_INVALID, "a microVM has from %d to %d MiB of memory, not %u",
                         MACHINE_MEMORY_MIN_MB, MACHINE_MEMORY_MAX_MB, start->memory_mb);
    return true;
}

static bool open_disk(struct machine *machine, const Cube__VmmStart *start, struct error *err)
{
    if (!start->disk_top)
        return error_set(err, ERROR_INVALID, "the disk has no top layer");
    machine->disk_top = start->disk_top->id;
    machine->disk =
        disk_open(0, start->disk_layers, start->n_disk_layers, start->disk_top->fd, err);
    return machine->disk != NULL;
}

/* The order keeps KVM from waiting: a change of memory slots waits for readers, and the longer once
 * there are I/O buses and vCPUs. */
static bool assemble(struct machine *machine, int kvm, struct guest_memory *memory,
                     const Cube__VmmStart *start, struct error *err)
{
    const struct vcpu_handlers handlers = {
        .port = board_port, .memory = board_memory, .end = end, .context = &machine->board};
    if (!open_disk(machine, start, err) || !vm_create(&machine->vm, kvm, memory, err) ||
        !board_map_images(&machine->board, &machine->vm, start, err) ||
        !vm_create_interrupts(&machine->vm, err) ||
        !board_add_devices(&machine->board, start, machine->disk, err))
        return false;
    machine->vcpus = vcpus_create(&machine->vm, machine->cpus, &machine->cpuid, &handlers, err);
    return machine->vcpus != NULL;
}

/* With its MTRRs as they are after reset, all of a guest's memory would be uncached. */
static bool enable_caching(int vcpu, struct error *err)
{
    enum {
        MSR_MTRR_DEFAULT_TYPE = 0x2ff,
        ENABLED_WRITE_BACK = 0x806
    };
    auto_free struct kvm_msrs *msrs = xcalloc(1, sizeof(*msrs) + sizeof(msrs->entries[0]));
    msrs->nmsrs = 1;
    msrs->entries[0].index = MSR_MTRR_DEFAULT_TYPE;
    msrs->entries[0].data = ENABLED_WRITE_BACK;
    return kvm_call(vcpu, KVM_SET_MSRS, msrs, err);
}

static bool boot(struct machine *machine, const Cube__VmmStart *start, struct error *err)
{
    auto_close int kernel = start->kernel;
    auto_close int initrd = start->initrd ? start->initrd : -1;
    auto_free char *devices = board_kernel_arguments(&machine->board);
    auto_free char *line = xasprintf("%s %s", devices, start->command_line);
    const struct linux_boot linux_boot = {kernel, initrd, line, machine->cpus};
    int first = vcpus_fd(machine->vcpus, 0);
    uint64_t entry;
    struct kvm_regs general;
    struct kvm_sregs special = {0};
    if (!linux_load(machine->vm.memory, &linux_boot, &entry, err) ||
        !kvm_call(first, KVM_GET_SREGS, &special, err))
        return false;
    for (uint32_t i = 0; i < machine->cpus; i++) {
        if (!enable_caching(vcpus_fd(machine->vcpus, i), err))
            return false;
    }
    linux_entry_state(entry, &general, &special);
    return kvm_call(first, KVM_SET_SREGS, &special, err) &&
           kvm_call(first, KVM_SET_REGS, &general, err);
}

bool machine_build(struct machine *machine, int kvm, const Cube__VmmStart *start, struct error *err)
{
    if (!check_size(start, err) || !cpuid_of_host(&machine->cpuid, kvm, err))
        return false;
    machine->cpus = start->cpus;
    struct guest_memory *memory = guest_memory_new(start->memory_mb * MIB, err);
    if (!memory)
        return false;
    if (start->state.len == 0)
        return assemble(machine, kvm, memory, start, err) && boot(machine, start, err);

    auto_message Cube__VmmState *state = snapshot_open(machine, memory, start, err);
    if (!state || !assemble(machine, kvm, memory, start, err))
        return false;
    if (start->rehearsal)
        working_set_watch(machine);
    return snapshot_restore(machine, state, start->working_set, err);
}

void machine_run(struct machine *machine)
{
    if (machine->running)
        return;
    machine->running = true;
    board_resume(&machine->board);
    vcpus_run(machine->vcpus);
}

void machine_stop(struct machine *machine)
{
    if (!machine->running)
        return;
    machine->running = false;
    vcpus_stop(machine->vcpus);
    board_pause(&machine->board);
    /* Tells the guest's watchdogs to excuse the gap. It fails until the guest uses kvmclock. */
    for (uint32_t i = 0; i < machine->cpus; i++)
        (void)ioctl(vcpus_fd(machine->vcpus, i), KVM_KVMCLOCK_CTRL, 0);
}
