/* Other programs, started with no shell, default signals and only the descriptors named. */
#pragma once

#include <sys/types.h>

#include "common/loop/task.h"

struct process_options {
    /* Standard input, output and error. Zero means /dev/null. */
    int input, output, errors;
    /* They become descriptors 3, 4 and so on. */
    const int *fds;
    size_t fd_count;
    const char *const *environment; /* NULL: ours */
    const char *directory;          /* NULL: ours */
    bool own_session;               /* it is to outlive us and our terminal */
    bool own_pids;                  /* it is pid 1 of a new namespace; needs root */
};

/* `argv` ends with NULL; argv[0] is looked up in PATH. Returns the pid, or -1. The caller reaps it
 * with process_wait. `options` may be NULL. */
pid_t process_start(const char *const *argv, const struct process_options *options,
                    struct error *err);

/* Waits for a child and reaps it. `status` becomes its exit code, or 128 plus the signal that ended
 * it. False on time-out, when it is still running. */
bool process_wait(pid_t pid, int64_t timeout_ms, int *status);

/* Runs a program to its end and waits. It fails, with the program's last output as the cause,
 * unless that exits with 0; a program still running at the time-out is killed. If `output` is not
 * NULL it gets standard output, up to 16 MiB, as a heap string. */
bool process_run(const char *const *argv, const struct process_options *options, int64_t timeout_ms,
                 char **output, struct error *err);

/* Whether PATH has this program. */
bool process_available(const char *program);

/* When a process began, in clock ticks since boot, or 0 if it is gone or a zombie. A pid stored
 * with this cannot be mistaken for a later process. */
uint64_t process_start_time(pid_t pid);
/* A pidfd for the process if it is still the one that began then, or -1. It becomes readable when
 * the process ends. */
int process_open(pid_t pid, uint64_t start_time);
bool process_signal(int pidfd, int signal);

#define ARGV(...) ((const char *const[]){__VA_ARGS__, NULL})
