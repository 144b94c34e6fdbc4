/* The ids that /etc/subuid and /etc/subgid give a user, and how a user namespace gets them. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

enum {
    SUBORDINATE_RANGES_MAX = 16
};

struct subordinate_ranges {
    struct {
        int64_t first, count;
    } ranges[SUBORDINATE_RANGES_MAX];
    size_t count;
};

/* Takes `wanted` ids from the lines of `text` that are for this name or number. Returns how many it
 * found, at most that. */
int64_t subordinate_find(const char *text, const char *name, uid_t uid, int64_t wanted,
                         struct subordinate_ranges *found);

/* Maps the ids of common/base/rootless.h in the new user namespace of a child. The error says what
 * is missing and how to get it. Blocks. */
bool subordinate_give(pid_t child, struct error *err);
