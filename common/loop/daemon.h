/* What every daemon does around its own work. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

struct daemon {
    const char *name;    /* "cube-proxy" */
    const char *summary; /* one line, for --help */
    /* It has an account, but `start` begins as root and calls daemon_leave_root. */
    bool starts_as_root;
    /* Reads its config sections and nothing else. It is all that --check runs. */
    bool (*configure)(struct error *err);
    /* Runs in a task, and returns once the daemon serves. Whoever started it is then told. */
    bool (*start)(struct error *err);
    /* Optional. Runs in a task on SIGTERM or SIGINT; the process then exits. */
    void (*stop)(void);
    /* Optional. Runs in a task on SIGHUP. */
    void (*reload)(void);
    /* Optional. Runs in a task in place of `start`, for --clean. */
    bool (*clean)(struct error *err);
};

/* The whole of main: options, log, config file, descriptor limit, signals, a lock so that one
 * instance uses a home, its account if it has one, and the loop. Readiness goes to $NOTIFY_SOCKET
 * as systemd defines it. */
int daemon_main(const struct daemon *daemon, int argc, char **argv);

/* Before any thread starts. In a home that its account cannot reach, it stays root and says so. */
bool daemon_leave_root(struct error *err);

/* The pid of the daemon of this name that uses this home, or 0. Not for a daemon to ask of itself:
 * closing the lock file would drop its lock. */
pid_t daemon_running(const char *name);
