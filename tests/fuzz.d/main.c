/* libFuzzer's way in. $FUZZ_TARGET names the target, and its seeds are first written to the folder
 * $FUZZ_SEEDS if that is set. With no target, it lists them all with their files.
 *
 * The run ends after $FUZZ_SECONDS of CPU time. libFuzzer's own limits go by the clock, so a busy
 * machine would shorten a run and make a slow input look like a hang. */
#include <signal.h>
#include <sys/time.h>
#include <time.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "tests/fuzz.d/target.h"

enum {
    CPU_SECONDS_PER_INPUT = 25
};

static const struct fuzz_target *target;
static clock_t cpu_limit;

static void report_hang(int number)
{
    (void)number;
    static const char text[] = "ERROR: an input has run for too long\n";
    (void)!write(STDERR_FILENO, text, sizeof text - 1);
    abort();
}

static void save_seed(struct input seed, bool good, void *folder)
{
    (void)good;
    static unsigned count;
    auto_free char *path = xasprintf("%s/seed-%u", (char *)folder, count++);
    require(file_replace_volatile(path, seed.data, seed.size, 0644, NULL));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    const char *name = getenv("FUZZ_TARGET");
    for (size_t i = 0; (target = fuzz_target_at(i)); i++) {
        if (!name)
            printf("%s %s\n", target->name, target->files);
        else if (text_equal(name, target->name))
            break;
    }
    if (name && !target)
        fprintf(stderr, "there is no target %s\n", name);
    if (!target)
        exit(name ? 2 : 0);

    setenv("CUBE_LOG", "error", 0);
    log_init("fuzzer");
    signal(SIGPIPE, SIG_IGN);
    signal(SIGPROF, report_hang);
    const char *seconds = getenv("FUZZ_SECONDS");
    cpu_limit = seconds ? strtol(seconds, NULL, 10) * CLOCKS_PER_SEC : 0;
    char *folder = getenv("FUZZ_SEEDS");
    if (folder)
        fuzz_seeds(target, save_seed, folder);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = CPU_SECONDS_PER_INPUT}, NULL);
    target->run((struct input){data, size});
    if (cpu_limit && clock() >= cpu_limit)
        raise(SIGUSR1); /* libFuzzer stops before the next input */
    return 0;
}
