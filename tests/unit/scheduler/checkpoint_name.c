#include <criterion/criterion.h>

#include "common/base/text.h"
#include "scheduler/checkpoint/name.h"

Test(checkpoint_name, every_spelling_gives_one_stored_name)
{
    static const char *const spellings[] = {"step", "Step", "step:default", "ours/step",
                                            "ours/step:default"};
    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
        struct checkpoint_name name;
        cr_assert(checkpoint_name_parse("ours", spellings[i], &name, NULL), "%s", spellings[i]);
        cr_assert_str_eq(name.full, "step:default");
    }
    struct checkpoint_name name;
    cr_assert_not(checkpoint_name_parse("ours", "theirs/step", &name, NULL));
}

Test(checkpoint_name, whatever_is_accepted_reads_back_the_same)
{
    static const char alphabet[] = "aaabZ9-_.:/ \xff";
    unsigned seed = 1;
    int accepted = 0;
    for (int round = 0; round < 20000; round++) {
        char text[12] = "";
        for (int i = rand_r(&seed) % 11; i-- > 0;)
            text[i] = alphabet[rand_r(&seed) % (sizeof alphabet - 1)];
        struct checkpoint_name first, second;
        if (!checkpoint_name_parse("a", text, &first, NULL))
            continue;
        accepted++;
        cr_assert(text_is_name(first.base, CHECKPOINT_PART_MAX), "%s", text);
        cr_assert(checkpoint_name_parse("a", first.full, &second, NULL), "%s", text);
        cr_assert_str_eq(first.full, second.full);
    }
    cr_assert_gt(accepted, 100);
}
