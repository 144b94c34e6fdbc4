/* A sandbox of an ordinary user runs inside a user namespace that cube-box makes. There the user is
 * root, and the user's subordinate ids are 1 to ROOTLESS_JAIL_ID. No other id exists. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

/* In the environment of the programs in that namespace. */
#define ROOTLESS_VARIABLE "CUBE_ROOTLESS"

enum {
    /* The one id that no container has: that of the VMM and of the network stack. */
    ROOTLESS_JAIL_ID = 65536
};

static inline bool rootless(void)
{
    return getenv(ROOTLESS_VARIABLE) != NULL;
}

/* The entry for an environment that is made from nothing, or NULL. */
static inline const char *rootless_environment(void)
{
    return rootless() ? ROOTLESS_VARIABLE "=1" : NULL;
}
