/* libFuzzer's way in. $FUZZ_TARGET names the target; with none, it lists them all with their files.
 * If $FUZZ_FOLDER is set, the seeds are first checked and written to the folder corpus in it.
 *
 * The run ends after $FUZZ_SECONDS of CPU time. libFuzzer's own limits go by the clock, so a busy
 * machine would shorten a run and make a slow input look like a hang. */
#include <signal.h>
#include <sys/times.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "tests/fuzz.d/fence.h"
#include "tests/fuzz.d/target.h"

static const struct fuzz_target *target;
static long cpu_limit;
static unsigned seed_count, good_count, wrong_count;

/* libFuzzer reads these beside the compiler's counters. In a build with none, they are all it has.
 */
__attribute__((section("__libfuzzer_extra_counters"),
               aligned(8))) static volatile uint8_t verdicts[8];

static void report_hang(int number)
{
    (void)number;
    static const char text[] = "ERROR: an input has run for too long\n";
    (void)!write(STDERR_FILENO, text, sizeof text - 1);
    abort();
}

static void take_seed(struct input seed, bool good, void *folder)
{
    auto_free char *path = xasprintf("%s/corpus/seed-%u", (char *)folder, seed_count++);
    require(file_replace_volatile(path, seed.data, seed.size, 0644, NULL));
    good_count += good;
    fuzz_watch_cpu();
    if (target->run(seed) == good)
        return;
    fprintf(stderr, "ERROR: %s was %s\n", path, good ? "refused" : "accepted");
    wrong_count++;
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

    char *folder = getenv("FUZZ_FOLDER");
    fence_enter(folder);
    setenv("CUBE_LOG", "error", 0);
    log_init("fuzzer");
    signal(SIGPIPE, SIG_IGN);
    signal(SIGPROF, report_hang);
    const char *seconds = getenv("FUZZ_SECONDS");
    cpu_limit = seconds ? strtol(seconds, NULL, 10) * sysconf(_SC_CLK_TCK) : 0;
    if (folder) {
        fuzz_seeds(target, take_seed, folder);
        require(good_count > 0 && wrong_count == 0);
    }
    return 0;
}

static long cpu_ticks(void)
{
    struct tms used;
    times(&used);
    return used.tms_utime + used.tms_stime + used.tms_cutime + used.tms_cstime;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static long began = -1;
    began = began < 0 ? cpu_ticks() : began;
    fuzz_watch_cpu();
    verdicts[target->run((struct input){data, size})] = 1;
    if (cpu_limit && cpu_ticks() - began >= cpu_limit)
        raise(SIGUSR1); /* libFuzzer stops before the next input */
    return 0;
}
