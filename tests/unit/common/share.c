#include "common/base/share.h"

#include <criterion/criterion.h>

/* Lets one more user take all that it may, up to `wanted`. */
static size_t take(size_t wanted, size_t *used, size_t limit)
{
    size_t own = 0;
    for (; own < wanted && share_has_room(own, *used, limit); own++)
        ++*used;
    return own;
}

Test(share, one_user_gets_four_fifths)
{
    cr_assert_eq(take(5000, &(size_t){0}, 5000), 4000);
}

Test(share, users_that_could_fill_the_limit_leave_room_and_none_passes_it)
{
    size_t used = 0;
    for (int user = 0; user < 16; user++)
        take(128, &used, 2048);
    cr_assert_eq(take(8, &used, 2048), 8);
    for (int user = 0; user < 100; user++)
        take(128, &used, 2048);
    cr_assert_eq(used, 2048);
}

Test(share, the_reserve_is_an_eighth_and_not_for_whoever_filled_the_limit)
{
    size_t used = 8192, users = 0;
    cr_assert_not(share_has_reserve(used, used, 8192));
    for (size_t own = 1; own > 0; users++)
        for (own = 0; share_has_reserve(own, used, 8192); own++)
            used++;
    cr_assert_eq(used, 8192 + 1024);
    cr_assert_gt(users, 100);
    cr_assert(share_has_reserve(0, 1, 1) && !share_has_reserve(0, 2, 1));
}
