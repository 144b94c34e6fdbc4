/* A limit on events a second, of which one second's worth may come at once. */
#pragma once

#include <stdbool.h>

#include "common/base/macros.h"

/* Zeroed is ready. */
struct rate {
    /* When the events so far would have ended, had they come evenly. */
    int64_t busy_until_ns;
};

/* Counts an event at `now_ns`, unless it is over the limit. Zero is no limit. */
static inline bool rate_take(struct rate *rate, int64_t per_second, int64_t now_ns)
{
    const int64_t second = 1000000000;
    if (per_second == 0)
        return true;
    int64_t until = MAX(rate->busy_until_ns, now_ns) + second / per_second;
    if (until - now_ns > second)
        return false;
    rate->busy_until_ns = until;
    return true;
}

/* Counts an event that can wait, and returns for how many milliseconds it must. `burst` of them may
 * come at once. One that would wait for over a second is not counted, and gives -1. */
static inline int64_t rate_queue(struct rate *rate, int64_t per_second, int64_t burst,
                                 int64_t now_ns)
{
    const int64_t second = 1000000000, step = second / per_second;
    int64_t until = MAX(rate->busy_until_ns, now_ns) + step;
    int64_t wait_ns = MAX(until - now_ns - burst * step, 0);
    if (wait_ns > second)
        return -1;
    rate->busy_until_ns = until;
    return wait_ns / 1000000;
}
