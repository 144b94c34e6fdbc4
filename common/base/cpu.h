/* What this machine's CPU has. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether the CPU shows vmx or svm and /dev/kvm is there for us. A /dev/kvm without either flag is
 * not ordinary KVM, and must not be opened. */
bool cpu_offers_kvm(void);

/* A set of features is a bit for the vendor and for each instruction set that programs choose by.
 * They have the names that /proc/cpuinfo gives them. */
uint64_t cpu_features(void);
/* The set of this one, or 0 for a name that is not known. */
uint64_t cpu_feature_named(const char *name);
/* The name of the lowest one in a set, or "". */
const char *cpu_feature_name(uint64_t features);
