#include "hypervisor/kvm/registers.h"

#include <string.h>
#include <sys/ioctl.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"

enum {
    MSRS_MAX = 1024,
    MSR_BATCH_MAX = 255, /* KVM's limit for one call */
    MSR_TSC = 0x10,
    MSR_DEBUG_CONTROL = 0x1d9,
    MSR_TSC_DEADLINE = 0x6e0,
};

struct msr_range {
    uint32_t first, last;
};

/* The MTRRs, which KVM emulates but leaves out of its list. */
static const struct msr_range unlisted[] = {
    {0x200, 0x20f}, {0x250, 0x250}, {0x258, 0x259}, {0x268, 0x26f}, {0x2ff, 0x2ff},
};

static const struct msr_range unwanted[] = {
    {MSR_TSC, MSR_TSC}, /* these two have fixed places in the order */
    {MSR_TSC_DEADLINE, MSR_TSC_DEADLINE},
    {0x11, 0x12},             /* the old names of the two clock MSRs */
    {0x4b564d00, 0x4b564d00}, /* a request for the date, not a state */
    {0x480, 0x491},           /* VMX, which is hidden */
    {0x40000000, 0x400001ff}, /* Hyper-V, which is not offered */
};

struct part {
    const char *name;
    unsigned long get, set;
    size_t size, field;
};

#define PART(name, type, field)                                                                    \
    {                                                                                              \
        "KVM's " #name, KVM_GET_##name, KVM_SET_##name, sizeof(struct type),                       \
            offsetof(Cube__VmmVcpu, field)                                                         \
    }

/* In the order of both saving and restoring. Reading the run state settles a pending INIT, which
 * changes the rest; the APIC's mode is among the special registers. */
static const struct part parts[] = {
    PART(MP_STATE, kvm_mp_state, run_state), PART(REGS, kvm_regs, general),
    PART(SREGS, kvm_sregs, special),         PART(XCRS, kvm_xcrs, extended_control),
    PART(DEBUGREGS, kvm_debugregs, debug),   PART(LAPIC, kvm_lapic_state, apic),
};
/* Last, since setting the general registers drops a pending exception. */
static const struct part events = PART(VCPU_EVENTS, kvm_vcpu_events, events);

static bool save_part(int vcpu, const struct part *part, Cube__VmmVcpu *state, struct error *err)
{
    return kvm_state_get(vcpu, part->get, part->name, part->size,
                         (ProtobufCBinaryData *)((char *)state + part->field), err);
}

static bool restore_part(int vcpu, const struct part *part, const Cube__VmmVcpu *state,
                         struct error *err)
{
    return kvm_state_set(vcpu, part->set, part->name, part->size,
                         (const ProtobufCBinaryData *)((const char *)state + part->field), err);
}

/* Gets or sets entries until KVM refuses one. Returns how many were done. */
static size_t transfer_msrs(int vcpu, unsigned long request, struct kvm_msr_entry *entries,
                            size_t count)
{
    auto_free struct kvm_msrs *batch =
        xcalloc(1, sizeof(*batch) + MSR_BATCH_MAX * sizeof(*entries));
    size_t done = 0;
    while (done < count) {
        batch->nmsrs = (uint32_t)MIN(count - done, MSR_BATCH_MAX);
        memcpy(batch->entries, entries + done, batch->nmsrs * sizeof(*entries));
        int taken = ioctl(vcpu, request, batch);
        if (taken <= 0)
            break;
        memcpy(entries + done, batch->entries, (size_t)taken * sizeof(*entries));
        done += (size_t)taken;
        if ((uint32_t)taken < batch->nmsrs)
            break;
    }
    return done;
}

static bool is_unwanted(uint32_t index)
{
    for (size_t i = 0; i < ARRAY_SIZE(unwanted); i++) {
        if (index >= unwanted[i].first && index <= unwanted[i].last)
            return true;
    }
    return false;
}

/* The TSC comes first and its deadline last: KVM arms the timer from their difference. */
static bool list_msrs(struct vm *vm, struct kvm_msr_entry *entries, size_t *count,
                      struct error *err)
{
    enum {
        LISTED_MAX = MSRS_MAX - 64 /* leaves room for those added here */
    };
    auto_free struct kvm_msr_list *list = xcalloc(1, sizeof(*list) + LISTED_MAX * sizeof(uint32_t));
    list->nmsrs = LISTED_MAX;
    if (!kvm_call(vm->kvm, KVM_GET_MSR_INDEX_LIST, list, err))
        return false;
    entries[(*count)++].index = MSR_TSC;
    for (uint32_t i = 0; i < list->nmsrs; i++) {
        if (!is_unwanted(list->indices[i]))
            entries[(*count)++].index = list->indices[i];
    }
    for (size_t i = 0; i < ARRAY_SIZE(unlisted); i++) {
        for (uint32_t index = unlisted[i].first; index <= unlisted[i].last; index++)
            entries[(*count)++].index = index;
    }
    entries[(*count)++].index = MSR_TSC_DEADLINE;
    return true;
}

static bool save_msrs(struct vm *vm, int vcpu, Cube__VmmVcpu *state, struct error *err)
{
    auto_free struct kvm_msr_entry *entries = xcalloc(MSRS_MAX, sizeof(*entries));
    size_t count = 0;
    if (!list_msrs(vm, entries, &count, err))
        return false;
    /* The list is the host's. One that cannot be read belongs to a feature that this vCPU lacks. */
    for (size_t done = 0; done < count;) {
        done += transfer_msrs(vcpu, KVM_GET_MSRS, entries + done, count - done);
        if (done < count)
            memmove(entries + done, entries + done + 1, (--count - done) * sizeof(*entries));
    }
    if (count < 2 || entries[0].index != MSR_TSC || entries[count - 1].index != MSR_TSC_DEADLINE)
        return error_set(err, ERROR_INTERNAL, "KVM does not give the TSC and its deadline");
    /* A timer that has just expired reads as zero, perhaps with its interrupt not yet in the APIC.
     * One interrupt too many does no harm; one too few stops the guest's timers. */
    if (entries[count - 1].data == 0)
        entries[count - 1].data = entries[0].data;
    state->msrs.len = count * sizeof(*entries);
    state->msrs.data = (uint8_t *)take_pointer(&entries);
    return true;
}

/* It starts at zero, and some AMD hosts write to the kernel's log whenever it is set. */
static size_t drop_idle_debug_control(struct kvm_msr_entry *entries, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (entries[i].index != MSR_DEBUG_CONTROL || entries[i].data != 0)
            entries[kept++] = entries[i];
    }
    return kept;
}

static bool restore_msrs(int vcpu, int first, const ProtobufCBinaryData *saved, struct error *err)
{
    size_t count = saved->len / sizeof(struct kvm_msr_entry);
    if (count == 0 || count > MSRS_MAX || saved->len % sizeof(struct kvm_msr_entry) != 0)
        return error_set(err, ERROR_CORRUPT, "the snapshot's list of MSRs is malformed");
    auto_free struct kvm_msr_entry *entries = xmemdup(saved->data, saved->len);
    /* KVM keeps TSCs in step only if each is set to within a second of the last, and a busy host
     * can take longer than that between two vCPUs. */
    if (vcpu != first && transfer_msrs(first, KVM_GET_MSRS, entries, 1) != 1)
        return error_set(err, ERROR_INTERNAL, "KVM does not give the TSC");
    count = drop_idle_debug_control(entries, count);
    for (size_t done = 0; done < count; done++) {
        done += transfer_msrs(vcpu, KVM_SET_MSRS, entries + done, count - done);
        if (done == count)
            break;
        /* Some can be read and not written. That is no loss if the value is already there; one that
         * this host does not have at all reads as zero. */
        struct kvm_msr_entry present = {.index = entries[done].index};
        transfer_msrs(vcpu, KVM_GET_MSRS, &present, 1);
        if (present.data != entries[done].data)
            return error_set(err, ERROR_CORRUPT, "this host refuses the snapshot's MSR %#x = %#llx",
                             entries[done].index, entries[done].data);
    }
    return true;
}

/* Zero on a kernel whose XSAVE area is always struct kvm_xsave. */
static size_t large_xsave_size(struct vm *vm)
{
    int size = ioctl(vm->fd, KVM_CHECK_EXTENSION, KVM_CAP_XSAVE2);
    return size > 0 ? (size_t)size : 0;
}

static bool save_xsave(struct vm *vm, int vcpu, Cube__VmmVcpu *state, struct error *err)
{
    size_t size = large_xsave_size(vm);
    return kvm_state_get(vcpu, size ? KVM_GET_XSAVE2 : KVM_GET_XSAVE, "KVM_GET_XSAVE",
                         MAX(size, sizeof(struct kvm_xsave)), &state->xsave, err);
}

/* KVM reads as many bytes as this host's area has, which may be more than were saved. */
static bool restore_xsave(struct vm *vm, int vcpu, const ProtobufCBinaryData *saved,
                          struct error *err)
{
    if (saved->len < sizeof(struct kvm_xsave))
        return error_set(err, ERROR_CORRUPT, "the snapshot's XSAVE area is too short");
    size_t size = large_xsave_size(vm);
    auto_free uint8_t *area = xcalloc(1, MAX(size, saved->len));
    memcpy(area, saved->data, saved->len);
    return kvm_call(vcpu, KVM_SET_XSAVE, area, err);
}

bool registers_save(struct vm *vm, int vcpu, Cube__VmmVcpu *state, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        if (!save_part(vcpu, &parts[i], state, err))
            return false;
    }
    int khz = ioctl(vcpu, KVM_GET_TSC_KHZ, 0);
    if (khz < 0)
        return error_from_errno(err, "KVM_GET_TSC_KHZ");
    state->tsc_khz = (uint32_t)khz;
    return save_xsave(vm, vcpu, state, err) && save_msrs(vm, vcpu, state, err) &&
           save_part(vcpu, &events, state, err);
}

bool registers_restore(struct vm *vm, int vcpu, int first, const Cube__VmmVcpu *state,
                       struct error *err)
{
    int khz = ioctl(vcpu, KVM_GET_TSC_KHZ, 0);
    if ((uint32_t)khz != state->tsc_khz &&
        ioctl(vcpu, KVM_SET_TSC_KHZ, (unsigned long)state->tsc_khz) < 0)
        return error_set(err, ERROR_CORRUPT,
                         "the snapshot needs a TSC of %u kHz; this host has %d and cannot scale it",
                         state->tsc_khz, khz);
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        if (!restore_part(vcpu, &parts[i], state, err))
            return false;
    }
    /* The MSRs come after the APIC, which ignores a deadline unless its timer is in that mode. */
    return restore_xsave(vm, vcpu, &state->xsave, err) &&
           restore_msrs(vcpu, first, &state->msrs, err) && restore_part(vcpu, &events, state, err);
}
