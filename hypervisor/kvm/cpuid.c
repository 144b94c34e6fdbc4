#include "hypervisor/kvm/cpuid.h"

#include <asm/kvm_para.h>

#include "hypervisor/kvm/vm.h"

#define BIT(n) ((uint32_t)1 << (n))

enum cpuid_register {
    EAX,
    EBX,
    ECX,
    EDX
};

struct cpuid_bits {
    uint32_t leaf, subleaf;
    enum cpuid_register in;
    uint32_t mask;
};

static const struct cpuid_bits hidden[] = {
    /* Nested virtualisation: its state is not saved, and it is a large part of KVM to expose. */
    {0x1, 0, ECX, BIT(5)},
    {0x80000001, 0, ECX, BIT(2)},
    /* Performance counters. */
    {0x1, 0, ECX, BIT(15)},
    {0xa, 0, EAX, UINT32_MAX},
    {0x80000001, 0, ECX, BIT(23)},
    {0x80000022, 0, EAX, UINT32_MAX},
    /* SGX and shadow stacks keep state that a snapshot does not carry. */
    {0x7, 0, EBX, BIT(2)},
    {0x7, 0, ECX, BIT(7) | BIT(30)},
    {0x7, 0, EDX, BIT(20)},
    /* A copy would wait for ever for a page that the original had asked for. */
    {KVM_CPUID_FEATURES, 0, EAX,
     BIT(KVM_FEATURE_ASYNC_PF) | BIT(KVM_FEATURE_ASYNC_PF_VMEXIT) | BIT(KVM_FEATURE_ASYNC_PF_INT)},
};

static const struct cpuid_bits shown[] = {
    /* The TSC deadline timer, which saves the guest a PIT and a calibration; and "hypervisor". */
    {0x1, 0, ECX, BIT(24) | BIT(31)},
};

/* The words in which each bit promises a feature. */
static const struct cpuid_bits features[] = {
    {0x1, 0, ECX, UINT32_MAX},        {0x1, 0, EDX, UINT32_MAX},
    {0x7, 0, EBX, UINT32_MAX},        {0x7, 0, ECX, UINT32_MAX},
    {0x7, 0, EDX, UINT32_MAX},        {0x7, 1, EAX, UINT32_MAX},
    {0x7, 1, EDX, UINT32_MAX},        {0x7, 2, EDX, UINT32_MAX},
    {0xd, 0, EAX, UINT32_MAX},        {0xd, 0, EDX, UINT32_MAX},
    {0xd, 1, EAX, UINT32_MAX},        {0xd, 1, ECX, UINT32_MAX},
    {0x80000001, 0, ECX, UINT32_MAX}, {0x80000001, 0, EDX, UINT32_MAX},
    {0x80000008, 0, EBX, UINT32_MAX}, {KVM_CPUID_FEATURES, 0, EAX, UINT32_MAX},
};

static struct kvm_cpuid_entry2 *find(const struct cpuid *cpuid, uint32_t leaf, uint32_t subleaf)
{
    for (uint32_t i = 0; i < cpuid->count; i++) {
        if (cpuid->entries[i].function == leaf && cpuid->entries[i].index == subleaf)
            return (struct kvm_cpuid_entry2 *)&cpuid->entries[i];
    }
    return NULL;
}

static uint32_t *find_word(const struct cpuid *cpuid, const struct cpuid_bits *bits)
{
    struct kvm_cpuid_entry2 *entry = find(cpuid, bits->leaf, bits->subleaf);
    if (!entry)
        return NULL;
    uint32_t *words[] = {&entry->eax, &entry->ebx, &entry->ecx, &entry->edx};
    return words[bits->in];
}

static uint32_t read_bits(const struct cpuid *cpuid, const struct cpuid_bits *bits)
{
    const uint32_t *word = find_word(cpuid, bits);
    return word ? *word & bits->mask : 0;
}

static void write_bits(struct cpuid *cpuid, const struct cpuid_bits *bits, uint32_t value)
{
    uint32_t *word = find_word(cpuid, bits);
    if (word)
        *word = (*word & ~bits->mask) | (value & bits->mask);
}

bool cpuid_of_host(struct cpuid *cpuid, int kvm, struct error *err)
{
    *cpuid = (struct cpuid){.count = CPUID_ENTRIES_MAX};
    if (!kvm_call(kvm, KVM_GET_SUPPORTED_CPUID, cpuid, err))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(hidden); i++)
        write_bits(cpuid, &hidden[i], 0);
    for (size_t i = 0; i < ARRAY_SIZE(shown); i++)
        write_bits(cpuid, &shown[i], UINT32_MAX);
    return true;
}

/* A VMM that was taken over may have written the list. KVM takes an entry whose index is not marked
 * as significant for any index, and some of what is hidden is in no word of features. */
static bool shows_hidden(const struct kvm_cpuid_entry2 *entry)
{
    const uint32_t words[] = {entry->eax, entry->ebx, entry->ecx, entry->edx};
    bool indexed = entry->flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
    for (size_t i = 0; i < ARRAY_SIZE(hidden); i++) {
        if (entry->function == hidden[i].leaf && (!indexed || entry->index == hidden[i].subleaf) &&
            words[hidden[i].in] & hidden[i].mask)
            return true;
    }
    return false;
}

bool cpuid_check(const struct cpuid *saved, const struct cpuid *host, struct error *err)
{
    static const struct cpuid_bits vendor = {0x0, 0, EBX, UINT32_MAX};
    static const struct cpuid_bits address_width = {0x80000008, 0, EAX, 0xff};
    if (read_bits(saved, &vendor) != read_bits(host, &vendor))
        return error_set(err, ERROR_CORRUPT, "the snapshot was made on another vendor's CPU");
    if (read_bits(saved, &address_width) > read_bits(host, &address_width))
        return error_set(err, ERROR_CORRUPT, "the snapshot needs %u physical address bits",
                         read_bits(saved, &address_width));
    for (size_t i = 0; i < ARRAY_SIZE(features); i++) {
        const struct cpuid_bits *word = &features[i];
        uint32_t missing = read_bits(saved, word) & ~read_bits(host, word);
        if (missing)
            return error_set(err, ERROR_CORRUPT,
                             "the snapshot needs a CPU feature that this host lacks: "
                             "CPUID %#x.%u E%cX bit %d",
                             word->leaf, word->subleaf, 'A' + word->in, __builtin_ctz(missing));
    }
    for (uint32_t i = 0; i < saved->count; i++) {
        if (shows_hidden(&saved->entries[i]))
            return error_set(
                err, ERROR_CORRUPT,
                "the snapshot asks for a CPU feature that guests are not given: CPUID %#x",
                saved->entries[i].function);
    }
    return true;
}

static void set_field(uint32_t *word, unsigned shift, unsigned width, uint32_t value)
{
    uint32_t mask = (BIT(width) - 1) << shift;
    *word = (*word & ~mask) | (value << shift & mask);
}

/* The first two levels of cache belong to a core, and the third to the package. */
static void set_cache_sharing(struct kvm_cpuid_entry2 *entry, uint32_t ids)
{
    uint32_t level = entry->eax >> 5 & 7;
    set_field(&entry->eax, 14, 12, level >= 3 ? ids - 1 : 0);
}

/* KVM leaves the levels of the topology leaves to us: threads, cores, and the end of the list. */
static void set_levels(struct cpuid *cpuid, uint32_t leaf, uint32_t index, uint32_t count,
                       uint32_t id_bits)
{
    const struct kvm_cpuid_entry2 levels[] = {
        {.index = 0, .ebx = 1, .ecx = 0x100},
        {.index = 1, .eax = id_bits, .ebx = count, .ecx = 0x201},
        {.index = 2, .ecx = 0x002},
    };
    if (!find(cpuid, leaf, 0))
        return;
    for (size_t i = 0; i < ARRAY_SIZE(levels); i++) {
        struct kvm_cpuid_entry2 *entry = find(cpuid, leaf, levels[i].index);
        if (!entry && cpuid->count == CPUID_ENTRIES_MAX)
            return;
        if (!entry)
            entry = &cpuid->entries[cpuid->count++];
        *entry = levels[i];
        entry->function = leaf;
        entry->flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
        entry->edx = index;
    }
}

void cpuid_set_topology(struct cpuid *cpuid, uint32_t index, uint32_t count)
{
    uint32_t id_bits = count > 1 ? 32 - (uint32_t)__builtin_clz(count - 1) : 0;
    for (uint32_t i = 0; i < cpuid->count; i++) {
        struct kvm_cpuid_entry2 *entry = &cpuid->entries[i];
        switch (entry->function) {
        case 0x1:
            set_field(&entry->ebx, 24, 8, index);
            set_field(&entry->ebx, 16, 8, BIT(id_bits));
            set_field(&entry->edx, 28, 1, count > 1);
            break;
        case 0x4:
            set_cache_sharing(entry, BIT(id_bits));
            set_field(&entry->eax, 26, 6, BIT(id_bits) - 1);
            break;
        case 0x80000008:
            set_field(&entry->ecx, 0, 8, count - 1);
            set_field(&entry->ecx, 12, 4, id_bits);
            break;
        case 0x8000001d:
            set_cache_sharing(entry, BIT(id_bits));
            break;
        case 0x8000001e:
            entry->eax = entry->ebx = index;
            entry->ecx = 0;
            break;
        default:
            break;
        }
    }
    set_levels(cpuid, 0xb, index, count, id_bits);
    set_levels(cpuid, 0x1f, index, count, id_bits);
}
