#include <criterion/criterion.h>

#include "common/base/rate.h"

static int taken_of(int tries, struct rate *rate, int64_t now_ms)
{
    int taken = 0;
    while (tries-- > 0)
        taken += rate_take(rate, 10, now_ms * 1000000);
    return taken;
}

Test(rate, allows_a_burst_of_one_second_and_then_the_rate)
{
    struct rate rate = {0};
    cr_assert_eq(taken_of(100, &rate, 5000), 10);
    cr_assert_eq(taken_of(100, &rate, 5099), 0);
    cr_assert_eq(taken_of(100, &rate, 5300), 3);
    cr_assert_eq(taken_of(100, &rate, 60000), 10);
}

Test(rate, spreads_out_what_comes_after_a_burst)
{
    struct rate rate = {0};
    for (int i = 1; i <= 30; i++)
        cr_assert_eq(rate_queue(&rate, 10, 20, 5000000000), MAX(i - 20, 0) * 100);
    cr_assert_eq(rate_queue(&rate, 10, 20, 5000000000), -1);
    cr_assert_eq(rate_queue(&rate, 10, 20, 5100000000), 1000);
    cr_assert_eq(rate_queue(&rate, 10, 20, 60000000000), 0);
}
