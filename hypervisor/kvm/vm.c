#include "hypervisor/kvm/vm.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/cpu.h"
#include "common/base/log.h"
#include "hypervisor/boot/layout.h"

enum {
    SLOT_LOW_RAM,
    SLOT_HIGH_RAM,
    SLOT_FIRST_READ_ONLY
};

static const struct {
    long number;
    const char *name;
} capabilities[] = {
#define NEED(name)                                                                                 \
    {                                                                                              \
        name, #name                                                                                \
    }
    NEED(KVM_CAP_IRQCHIP),      NEED(KVM_CAP_IOEVENTFD),      NEED(KVM_CAP_READONLY_MEM),
    NEED(KVM_CAP_ADJUST_CLOCK), NEED(KVM_CAP_IMMEDIATE_EXIT), NEED(KVM_CAP_TSC_DEADLINE_TIMER),
    NEED(KVM_CAP_XSAVE),        NEED(KVM_CAP_XCRS),           NEED(KVM_CAP_VCPU_EVENTS),
    NEED(KVM_CAP_DEBUGREGS),    NEED(KVM_CAP_GET_TSC_KHZ),
#undef NEED
};

bool kvm_call_named(int fd, unsigned long request, const char *name, uintptr_t argument,
                    struct error *err)
{
    return ioctl(fd, request, argument) >= 0 || error_from_errno(err, "%s", name);
}

bool kvm_state_get(int fd, unsigned long request, const char *name, size_t size,
                   ProtobufCBinaryData *state, struct error *err)
{
    if (!state->data)
        state->data = xcalloc(1, size);
    state->len = size;
    return kvm_call_named(fd, request, name, (uintptr_t)state->data, err);
}

bool kvm_state_set(int fd, unsigned long request, const char *name, size_t size,
                   const ProtobufCBinaryData *state, struct error *err)
{
    if (state->len != size)
        return error_set(err, ERROR_CORRUPT, "the snapshot has %zu bytes for %s, not %zu",
                         state->len, name, size);
    return kvm_call_named(fd, request, name, (uintptr_t)state->data, err);
}

int kvm_open(struct error *err)
{
    if (!cpu_offers_kvm()) {
        error_format(err, ERROR_UNSUPPORTED, "this host has no /dev/kvm, or no vmx or svm");
        return -1;
    }
    auto_close int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (kvm < 0) {
        error_format_errno(err, "open /dev/kvm");
        return -1;
    }
    if (ioctl(kvm, KVM_GET_API_VERSION, 0) != KVM_API_VERSION) {
        error_format(err, ERROR_UNSUPPORTED, "/dev/kvm has an unknown API version");
        return -1;
    }
    for (size_t i = 0; i < ARRAY_SIZE(capabilities); i++) {
        if (ioctl(kvm, KVM_CHECK_EXTENSION, capabilities[i].number) <= 0) {
            error_format(err, ERROR_UNSUPPORTED, "this host's KVM lacks %s", capabilities[i].name);
            return -1;
        }
    }
    return take_fd(&kvm);
}

static bool add_slot(struct vm *vm, uint32_t slot, uint32_t flags, uint64_t address, void *host,
                     uint64_t size, struct error *err)
{
    struct kvm_userspace_memory_region region = {
        .slot = slot,
        .flags = flags,
        .guest_phys_addr = address,
        .memory_size = size,
        .userspace_addr = (uintptr_t)host,
    };
    return size == 0 || kvm_call(vm->fd, KVM_SET_USER_MEMORY_REGION, &region, err);
}

bool vm_create(struct vm *vm, int kvm, struct guest_memory *memory, struct error *err)
{
    vm->kvm = kvm;
    vm->memory = memory;
    vm->fd = TEMP_FAILURE_RETRY(ioctl(kvm, KVM_CREATE_VM, 0));
    if (vm->fd < 0)
        return error_from_errno(err, "KVM_CREATE_VM");
    uint64_t low = MIN(memory->size, GUEST_HOLE_START);
    return kvm_call(vm->fd, KVM_SET_TSS_ADDR, LAYOUT_TSS, err) &&
           add_slot(vm, SLOT_LOW_RAM, KVM_MEM_LOG_DIRTY_PAGES, 0, memory->host, low, err) &&
           add_slot(vm, SLOT_HIGH_RAM, KVM_MEM_LOG_DIRTY_PAGES, GUEST_HOLE_END, memory->host + low,
                    memory->size - low, err);
}

bool vm_map_read_only(struct vm *vm, uint64_t address, void *host, uint64_t size, struct error *err)
{
    return add_slot(vm, SLOT_FIRST_READ_ONLY + vm->read_only_slots++, KVM_MEM_READONLY, address,
                    host, size, err);
}

bool vm_create_interrupts(struct vm *vm, struct error *err)
{
    return kvm_call(vm->fd, KVM_CREATE_IRQCHIP, 0, err);
}

bool vm_add_doorbell(struct vm *vm, uint64_t address, const uint32_t *value, int fd,
                     struct error *err)
{
    struct kvm_ioeventfd doorbell = {
        .datamatch = value ? *value : 0,
        .addr = address,
        .len = sizeof(*value),
        .fd = fd,
        .flags = value ? KVM_IOEVENTFD_FLAG_DATAMATCH : 0,
    };
    return kvm_call(vm->fd, KVM_IOEVENTFD, &doorbell, err);
}

/* Not an irqfd: those reach the I/O APIC through a kernel worker, so an interrupt could still be on
 * its way when a snapshot is taken. */
void vm_interrupt(struct vm *vm, uint32_t line)
{
    struct kvm_irq_level high = {.irq = line, .level = 1}, low = {.irq = line, .level = 0};
    struct error err;
    if (!kvm_call(vm->fd, KVM_IRQ_LINE, &high, &err) || !kvm_call(vm->fd, KVM_IRQ_LINE, &low, &err))
        log_error("raise interrupt %u: %s", line, err.message);
}

static bool collect_slot(struct vm *vm, uint32_t slot, uint64_t offset, uint64_t size,
                         struct error *err)
{
    if (size == 0)
        return true;
    size_t words = size / GUEST_PAGE_SIZE / 64;
    auto_free uint64_t *written = xcalloc(words, sizeof(uint64_t));
    struct kvm_dirty_log log = {.slot = slot, .dirty_bitmap = written};
    if (!kvm_call(vm->fd, KVM_GET_DIRTY_LOG, &log, err))
        return false;
    uint64_t *dirty = vm->memory->dirty + offset / GUEST_PAGE_SIZE / 64;
    for (size_t i = 0; i < words; i++)
        dirty[i] |= written[i];
    return true;
}

bool vm_collect_dirty(struct vm *vm, struct error *err)
{
    uint64_t size = vm->memory->size, low = MIN(size, GUEST_HOLE_START);
    if (collect_slot(vm, SLOT_LOW_RAM, 0, low, err) &&
        collect_slot(vm, SLOT_HIGH_RAM, low, size - low, err))
        return true;
    /* KVM may have cleared its log all the same. */
    guest_memory_written(vm->memory, vm->memory->host, size);
    return false;
}

bool vm_save(struct vm *vm, Cube__VmmState *state, struct error *err)
{
    state->n_irqchips = KVM_NR_IRQCHIPS;
    state->irqchips = xcalloc(KVM_NR_IRQCHIPS, sizeof(*state->irqchips));
    for (uint32_t i = 0; i < KVM_NR_IRQCHIPS; i++) {
        struct kvm_irqchip chip = {.chip_id = i};
        state->irqchips[i].data = xmemdup(&chip, sizeof(chip));
        if (!kvm_state_get(vm->fd, KVM_GET_IRQCHIP, "KVM_GET_IRQCHIP", sizeof(chip),
                           &state->irqchips[i], err))
            return false;
    }
    struct kvm_clock_data clock = {0};
    if (!kvm_call(vm->fd, KVM_GET_CLOCK, &clock, err))
        return false;
    state->clock_ns = clock.clock;
    return true;
}

bool vm_restore(struct vm *vm, const Cube__VmmState *state, struct error *err)
{
    if (state->n_irqchips != KVM_NR_IRQCHIPS)
        return error_set(err, ERROR_CORRUPT, "the snapshot lacks an interrupt controller");
    for (size_t i = 0; i < state->n_irqchips; i++) {
        if (!kvm_state_set(vm->fd, KVM_SET_IRQCHIP, "KVM_SET_IRQCHIP", sizeof(struct kvm_irqchip),
                           &state->irqchips[i], err))
            return false;
    }
    /* The clock goes on from where it stopped, as the TSC does, so no timer fires early or in a
     * burst. Setting the date is left to the guest. */
    struct kvm_clock_data clock = {.clock = state->clock_ns};
    return kvm_call(vm->fd, KVM_SET_CLOCK, &clock, err);
}
