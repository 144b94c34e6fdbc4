/* Starts programs as a user, and reaps every child: as pid 1 the agent inherits all orphans. */
#pragma once

#include <sys/ioctl.h>

#include "guest/agent/process/environment.h"
#include "guest/agent/system/account.h"

struct spawn_request {
    /* Ends with NULL. Where /bin/bash is asked for and missing, /bin/sh runs. */
    char *const *argv;
    const struct environment *environment;
    const struct account *account;
    const char *directory;
    const struct winsize *terminal; /* NULL: pipes */
    bool input;                     /* false: /dev/null, unless there is a terminal */
    bool socket; /* one socket, the child's `input`, is its standard input and output */
};

/* The descriptors are non-blocking, and -1 where there is none. A terminal is both `input` and
 * `output`. */
struct child {
    pid_t pid; /* also its session and process group */
    int input, output, errors;
};

/* `status` is as waitpid gives it. */
typedef void spawn_exit_handler(int status, void *context);

/* Call once, before any other thread exists. */
bool spawn_init(struct error *err);

/* Waits. A program or directory that cannot be used is ERROR_INVALID. After a success `on_exit` is
 * called once, from the loop, and not before the caller next waits. */
bool spawn(const struct spawn_request *request, struct child *child, spawn_exit_handler *on_exit,
           void *context, struct error *err);

/* Whether a child has yet to become its program. */
bool spawn_is_starting(void);
