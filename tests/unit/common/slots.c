#include "common/loop/slots.h"

#include <criterion/criterion.h>

#include "common/base/text.h"

static struct slots slots = {.limit = 4};
static char served[16];

static void take_and_note(void *key)
{
    cr_assert(slots_take(&slots, key, TASK_FOREVER));
    served[strlen(served)] = *(char *)key;
    slots_give_back(&slots, key);
}

static void hog(void *unused)
{
    (void)unused;
    cr_assert(slots_take(&slots, "a", 0) && slots_take(&slots, "a", 0));
    cr_assert_not(slots_take(&slots, "a", 0));
    cr_assert(slots_take(&slots, "b", 0));
    cr_assert_not(slots_take(&slots, "b", 0));
    cr_assert(slots_take(&slots, "c", 0));
    cr_assert_not(slots_take(&slots, "d", 0));

    struct task_group waiters = {0};
    char *const keys[] = {"x", "x", "x", "y", "z", "y"};
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        task_group_start(&waiters, take_and_note, keys[i]);
    task_sleep(0);
    cr_assert_str_empty(served);
    slots_give_back(&slots, "c");
    task_group_wait(&waiters);
    cr_assert_str_eq(served, "xyzxyx");

    slots_give_back(&slots, "a");
    slots_give_back(&slots, "a");
    slots_give_back(&slots, "b");
    cr_assert(slots.used == 0 && slots.holders.count == 0);
}

Test(slots, half_are_kept_for_newcomers_and_those_who_wait_take_turns)
{
    task_run(hog, NULL);
}
