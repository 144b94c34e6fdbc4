#include "tests/fuzz.d/daemon/copy.h"

#include <fcntl.h>
#include <ftw.h>
#include <sanitizer/common_interface_defs.h>
#include <sanitizer/lsan_interface.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/base/file.h"
#include "common/base/table.h"
#include "common/loop/loop.h"
#include "tests/fuzz.d/fence.h"

enum {
    ACCEPTED = 0,
    REFUSED = 3,
    FOLDERS_OPEN_MAX = 16,
};

#define NS_PER_SECOND 1000000000

/* The compiler's counts for libFuzzer and for llvm-cov, which a fork must hand back. */
extern uint8_t __start___sancov_cntrs[] __attribute__((weak)),
    __stop___sancov_cntrs[] __attribute__((weak)), __start___llvm_prf_cnts[] __attribute__((weak)),
    __stop___llvm_prf_cnts[] __attribute__((weak));

static struct counters {
    uint8_t *start, *stop, *shared;
} counters[] = {{__start___sancov_cntrs, __stop___sancov_cntrs, NULL},
                {__start___llvm_prf_cnts, __stop___llvm_prf_cnts, NULL}};

struct entry {
    char *path, *content;
    struct stat status;
};

/* What FENCE_SCRATCH held, folders first. */
static struct entry *entries;
static size_t entry_count;
static struct table kept;

static bool in_fork;
static int64_t stopped_ns[2]; /* by whether the clock is the wall's */

/* A fork takes time by the memory that this process has, and freed memory would be most of it. */
const char *__asan_default_options(void)
{
    return "quarantine_size_mb=8";
}

static bool is_wall(clockid_t clock)
{
    return clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE;
}

/* In place of the C library's, since libevent must see the same time. */
__attribute__((no_sanitize("address", "undefined"))) int clock_gettime(clockid_t clock,
                                                                       struct timespec *now)
{
    if (!in_fork)
        return (int)syscall(SYS_clock_gettime, clock, now);
    int64_t ns = stopped_ns[is_wall(clock)];
    *now = (struct timespec){ns / NS_PER_SECOND, ns % NS_PER_SECOND};
    return 0;
}

void copy_pass_time(int64_t ms)
{
    for (size_t i = 0; i < ARRAY_SIZE(stopped_ns); i++)
        stopped_ns[i] += ms * (NS_PER_SECOND / 1000);
}

static int keep_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)kind, (void)place;
    struct entry entry = {xstrdup(path), NULL, *status};
    if (S_ISREG(status->st_mode))
        require((entry.content = file_read(path, (size_t)status->st_size + 1, NULL, NULL)));
    array_append(entries, entry_count, entry);
    table_put(&kept, path, entry.path);
    return 0;
}

static int remove_if_new(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return table_get(&kept, path) ? 0 : remove(path);
}

/* Files are rewritten in place, since the daemon has some of them open. */
static void restore_files(void)
{
    require(nftw(FENCE_SCRATCH, remove_if_new, FOLDERS_OPEN_MAX, FTW_DEPTH | FTW_PHYS) == 0);
    for (const struct entry *entry = entries; entry < entries + entry_count; entry++) {
        if (S_ISDIR(entry->status.st_mode))
            mkdir(entry->path, entry->status.st_mode);
        if (!entry->content)
            continue;
        auto_close int fd = open(entry->path, O_WRONLY | O_CREAT, entry->status.st_mode);
        require(file_write_all(fd, entry->content, (size_t)entry->status.st_size) &&
                ftruncate(fd, entry->status.st_size) == 0);
    }
}

void copy_prepare(void)
{
    require(nftw(FENCE_SCRATCH, keep_entry, FOLDERS_OPEN_MAX, FTW_PHYS) == 0);
    for (struct counters *each = counters; each < counters + ARRAY_SIZE(counters); each++)
        each->shared = mmap(NULL, (size_t)(each->stop - each->start) + 1, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (clockid_t clock = CLOCK_REALTIME; clock <= CLOCK_MONOTONIC; clock++) {
        struct timespec now;
        clock_gettime(clock, &now);
        stopped_ns[is_wall(clock)] = now.tv_sec * NS_PER_SECOND + now.tv_nsec;
    }
#ifdef __clang__
    /* Its sanitizers name functions through a program, which must start now. */
    char name[64];
    __sanitizer_symbolize_pc(__builtin_return_address(0), "%f", name, sizeof(name));
#endif
    fence_narrow();
}

static void move_counters(bool out)
{
    for (struct counters *each = counters; each < counters + ARRAY_SIZE(counters); each++) {
        if (each->start)
            memcpy(out ? each->shared : each->start, out ? each->start : each->shared,
                   (size_t)(each->stop - each->start));
    }
}

bool copy_run(bool (*run)(struct input input), struct input input, bool check_leaks)
{
    pid_t pid = fork();
    if (pid == 0) {
        in_fork = true;
        fuzz_watch_cpu();
        require(event_reinit(loop_base()) == 0);
        bool accepted = run(input);
        require(!check_leaks || __lsan_do_recoverable_leak_check() == 0);
        move_counters(true);
        _exit(accepted ? ACCEPTED : REFUSED);
    }
    int status;
    require(pid > 0 && TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid);
    require(status == W_EXITCODE(ACCEPTED, 0) || status == W_EXITCODE(REFUSED, 0));
    move_counters(false);
    restore_files();
    return WEXITSTATUS(status) == ACCEPTED;
}
