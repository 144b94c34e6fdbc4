#include <criterion/criterion.h>
#include <criterion/parameterized.h>
#include <signal.h>

#include "tests/fuzz.d/target.h"

struct replay {
    const struct fuzz_target *target;
    unsigned seeds, good;
};

static void replay_seed(struct input seed, bool good, void *context)
{
    struct replay *replay = context;
    cr_expect_eq(replay->target->run(seed), good, "%s %s seed %u", replay->target->name,
                 good ? "refused" : "accepted", replay->seeds);
    replay->seeds++;
    replay->good += good;
}

ParameterizedTestParameters(fuzz, each_seed_gets_its_verdict)
{
    static size_t indexes[256];
    size_t count = 0;
    for (; fuzz_target_at(count); count++)
        indexes[count] = count;
    return cr_make_param_array(size_t, indexes, count);
}

ParameterizedTest(const size_t *index, fuzz, each_seed_gets_its_verdict)
{
    signal(SIGPIPE, SIG_IGN);
    struct replay replay = {.target = fuzz_target_at(*index)};
    fuzz_seeds(replay.target, replay_seed, &replay);
    cr_assert_gt(replay.good, 0, "%s has no good seed", replay.target->name);
}
