/* One limit for many users, of which a few must not take all. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    /* So one alone gets four fifths, and each further one leaves less but never nothing. */
    SHARE_FACTOR = 4
};

/* Whether a user that holds `own` of the `used` places may take another: only while it holds less
 * than SHARE_FACTOR times what is free. */
static inline bool share_has_room(size_t own, size_t used, size_t limit)
{
    return used < limit && own < SHARE_FACTOR * (limit - used);
}
