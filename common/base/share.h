/* One limit for many users, of which a few must not take all. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    /* So one alone gets four fifths, and each further one leaves less but never nothing. */
    SHARE_FACTOR = 4,
    /* The reserve is this part of a limit, and one user gets about this part of the reserve. */
    SHARE_RESERVE_PARTS = 8,
    SHARE_RESERVE_USERS = 32,
};

/* Whether a user that holds `own` of the `used` places may take another: only while it holds less
 * than SHARE_FACTOR times what is free. */
static inline bool share_has_room(size_t own, size_t used, size_t limit)
{
    return used < limit && own < SHARE_FACTOR * (limit - used);
}

static inline size_t share_reserve_end(size_t limit)
{
    return limit + (limit + SHARE_RESERVE_PARTS - 1) / SHARE_RESERVE_PARTS;
}

/* For a limit that one user may fill, since there is often only one: whether a user may take a
 * place all the same, from a reserve beyond it. One that holds none may while any is left. */
static inline bool share_has_reserve(size_t own, size_t used, size_t limit)
{
    size_t end = share_reserve_end(limit);
    return used < end && own * SHARE_RESERVE_USERS < end - used;
}
