/* usage: kill-at PID STEP
 *
 * Kills a process just before its STEP-th step: a system call, on any thread, that changes a file
 * or sends a reply. Prints "ready" once it watches, and "killed before CALL" if it gets that far.
 * Ending this program lets the process go on. */
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/base/cleanup.h"
#include "common/base/text.h"

/* A run of the same call counts as two steps if `bulk`: before it, and part of the way through. */
static const struct step {
    uint64_t number;
    const char *name;
    bool bulk;
} steps[] = {
    {SYS_mkdir, "mkdir", false},
    {SYS_mkdirat, "mkdirat", false},
    {SYS_rename, "rename", false},
    {SYS_renameat, "renameat", false},
    {SYS_renameat2, "renameat2", false},
    {SYS_fsync, "fsync", false},
    {SYS_fdatasync, "fdatasync", false},
    {SYS_ftruncate, "ftruncate", false},
    {SYS_link, "link", true},
    {SYS_linkat, "linkat", true},
    {SYS_unlink, "unlink", true},
    {SYS_unlinkat, "unlinkat", true},
    {SYS_pwrite64, "pwrite", true},
    {SYS_pwritev, "pwritev", true},
    {SYS_copy_file_range, "copy_file_range", true},
    {SYS_sendmsg, "sendmsg", true},
    {SYS_sendto, "sendto", true},
};

static bool seize_threads(pid_t pid)
{
    char path[64];
    text_format(path, sizeof(path), "/proc/%d/task", pid);
    auto_closedir DIR *threads = opendir(path);
    bool any = false;
    for (struct dirent *entry; threads && (entry = readdir(threads));) {
        int64_t thread;
        if (text_to_int(entry->d_name, 1, INT32_MAX, &thread) &&
            ptrace(PTRACE_SEIZE, (pid_t)thread, 0L, PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE) ==
                0)
            any |= ptrace(PTRACE_INTERRUPT, (pid_t)thread, 0L, 0L) == 0;
    }
    return any;
}

/* The step that a stopped thread is about to take, or NULL. */
static const struct step *next_step(pid_t thread)
{
    static const struct step *last;
    static int repeats;
    struct __ptrace_syscall_info call;
    if (ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof(call), &call) < 0 ||
        call.op != PTRACE_SYSCALL_INFO_ENTRY)
        return NULL;
    for (const struct step *step = steps; step < steps + ARRAY_SIZE(steps); step++) {
        if (step->number != call.entry.nr)
            continue;
        repeats = step == last ? repeats + 1 : 0;
        last = step;
        return step->bulk && repeats > 1 ? NULL : step;
    }
    return NULL;
}

int main(int argc, char **argv)
{
    int64_t pid, left;
    if (argc != 3 || !text_to_int(argv[1], 2, INT32_MAX, &pid) ||
        !text_to_int(argv[2], 1, INT32_MAX, &left)) {
        fputs("usage: kill-at PID STEP\n", stderr);
        return 2;
    }
    if (!seize_threads((pid_t)pid)) {
        perror("kill-at: trace the process");
        return 1;
    }
    dprintf(STDOUT_FILENO, "ready\n");

    int status;
    for (pid_t thread; (thread = waitpid(-1, &status, __WALL)) > 0;) {
        if (!WIFSTOPPED(status))
            continue;
        bool in_call = WSTOPSIG(status) == (SIGTRAP | 0x80);
        const struct step *step = in_call ? next_step(thread) : NULL;
        if (step && --left == 0) {
            dprintf(STDOUT_FILENO, "killed before %s\n", step->name);
            return kill((pid_t)pid, SIGKILL) < 0;
        }
        long pending = in_call || status >> 16 ? 0 : WSTOPSIG(status);
        ptrace(PTRACE_SYSCALL, thread, 0L, pending);
    }
    return 0;
}
