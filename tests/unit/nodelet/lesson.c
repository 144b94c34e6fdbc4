#include <criterion/criterion.h>

#include "common/base/alloc.h"
#include "nodelet/microvm/lesson.h"

Test(lesson, keeps_the_pages_that_both_rehearsals_wrote)
{
    const uint32_t first[] = {0, 2, 10, 10, 30, 1, 40, 2}, common[] = {12, 2, 16, 4, 30, 1};
    uint32_t second[] = {2, 1, 12, 2, 16, 15, 50, 9};
    Cube__VmmWorkingSet set = {.written = xmemdup(first, sizeof first),
                               .n_written = ARRAY_SIZE(first)};
    lesson_keep_common(&set,
                       &(Cube__VmmWorkingSet){.written = second, .n_written = ARRAY_SIZE(second)});
    cr_assert_eq(set.n_written, ARRAY_SIZE(common));
    cr_assert_arr_eq(set.written, common, sizeof common);

    /* Half a run, as a VMM that lies might send. */
    lesson_keep_common(&set, &(Cube__VmmWorkingSet){.written = second + 2, .n_written = 1});
    cr_assert_eq(set.n_written, 0);
    free(set.written);
}
