#pragma once

#include <stdbool.h>

/* Whether the CPU shows vmx or svm and /dev/kvm is there for us. A /dev/kvm without either flag is
 * not ordinary KVM, and must not be opened. */
bool cpu_offers_kvm(void);
