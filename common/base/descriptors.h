#pragma once

#include <stdbool.h>

/* Whether this process can open hardly any more files, so a failure may be no one else's fault. */
bool descriptors_are_short(void);
