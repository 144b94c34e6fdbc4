#include <criterion/criterion.h>

#include "hypervisor/kvm/cpuid.h"

static const struct cpuid host = {
    .count = 5,
    .entries = {{.function = 0, .ebx = 0x756e6547},
                {.function = 1, .ebx = 0x05200800, .ecx = 0x1000},
                {.function = 7, .ebx = 0x20},
                {.function = 0xb},
                {.function = 0x80000008, .eax = 46}},
};

static struct error err;

Test(cpuid, a_snapshot_needs_its_vendor_features_and_address_width)
{
    struct cpuid saved = host;
    saved.entries[1].ecx = 0;
    cr_assert(cpuid_check(&saved, &host, &err), "%s", err.message);

    saved.entries[2].ebx |= 1 << 16;
    cr_assert_not(cpuid_check(&saved, &host, &err));
    cr_assert(strstr(err.message, "CPUID 0x7.0 EBX bit 16"), "%s", err.message);
    cr_assert_eq(err.code, ERROR_CORRUPT);

    saved = host;
    saved.entries[4].eax = 52;
    cr_assert_not(cpuid_check(&saved, &host, &err));
    cr_assert(strstr(err.message, "52 physical address bits"), "%s", err.message);

    saved = host;
    saved.entries[0].ebx = 0x68747541;
    cr_assert_not(cpuid_check(&saved, &host, &err));
    cr_assert(strstr(err.message, "vendor"), "%s", err.message);
}

Test(cpuid, each_vcpu_is_a_core_of_one_package)
{
    struct cpuid third = host;
    cpuid_set_topology(&third, 2, 3);
    cr_assert_eq(third.entries[1].ebx, 0x02040800);
    cr_assert_eq(third.entries[4].ecx, 0x2002);
    cr_assert_eq(third.count, 7);
    const struct kvm_cpuid_entry2 *cores = &third.entries[5];
    cr_assert(cores->function == 0xb && cores->index == 1);
    cr_assert(cores->eax == 2 && cores->ebx == 3 && cores->edx == 2);
}

Test(cpuid, a_snapshot_cannot_bring_back_what_is_hidden)
{
    const struct kvm_cpuid_entry2 smuggled[] = {
        {.function = 1, .index = 9, .ecx = 1 << 5},
        {.function = 0x80000001, .index = 9, .ecx = 1 << 2},
        {.function = 0xa, .eax = 0x0404},
    };
    for (size_t i = 0; i < ARRAY_SIZE(smuggled); i++) {
        struct cpuid saved = host;
        saved.entries[saved.count++] = smuggled[i];
        cr_assert_not(cpuid_check(&saved, &host, &err), "case %zu", i);
        cr_assert(strstr(err.message, "not given"), "%s", err.message);
    }
}
