#include <criterion/criterion.h>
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

Test(fuzz, each_seed_gets_its_verdict, .timeout = 600)
{
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; fuzz_target_at(i); i++) {
        struct replay replay = {.target = fuzz_target_at(i)};
        fuzz_seeds(replay.target, replay_seed, &replay);
        cr_expect_gt(replay.good, 0, "%s has no good seed", replay.target->name);
    }
}
