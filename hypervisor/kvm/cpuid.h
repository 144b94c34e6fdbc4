/* The CPU that a guest sees. */
#pragma once

#include <linux/kvm.h>

#include "common/base/error.h"

enum {
    CPUID_ENTRIES_MAX = 256
};

/* Laid out as struct kvm_cpuid2. */
struct cpuid {
    uint32_t count, padding;
    struct kvm_cpuid_entry2 entries[CPUID_ENTRIES_MAX];
};

/* What this host can offer, less what a snapshot could not carry. */
bool cpuid_of_host(struct cpuid *cpuid, int kvm, struct error *err);
/* Refuses, by name, whatever a guest that was shown `saved` may rely on and `host` lacks. */
bool cpuid_check(const struct cpuid *saved, const struct cpuid *host, struct error *err);
/* Makes it describe core `index` of a package of `count` cores with one thread each. */
void cpuid_set_topology(struct cpuid *cpuid, uint32_t index, uint32_t count);
