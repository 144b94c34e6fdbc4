/* libcubicle runs commands in a sandbox, with no daemon and no root. See docs/embedded.md.
 *
 * A handle owns one helper process, cube-box, which holds the sandbox and ends with the handle or
 * with this process, however that ends. The library has no global state, starts no thread, sets no
 * signal handler, prints nothing and never exits. Handles are independent. One handle is for one
 * thread at a time, except as cubicle_signal says.
 *
 * A function that returns int gives a negative enum cubicle_failure if it fails, and cubicle_error
 * then says why. */
#ifndef CUBICLE_H
#define CUBICLE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct cubicle;

enum cubicle_failure {
    CUBICLE_FAILED = -1,
    CUBICLE_INVALID = -2,     /* a bad option or argument, or a call out of order */
    CUBICLE_UNSUPPORTED = -3, /* this host cannot give what was asked */
    CUBICLE_NOT_FOUND = -4,   /* no such template, box or program */
    CUBICLE_BUSY = -5,        /* the box is in use, or the name is taken */
    CUBICLE_TIMED_OUT = -6,   /* the option "timeout" has ended the sandbox */
};

/* NULL if memory has run out. */
struct cubicle *cubicle_new(void);
/* Stops the sandbox, if there is one. Takes NULL. */
void cubicle_free(struct cubicle *handle);
/* Why the last call failed. It lasts until the next call. */
const char *cubicle_error(const struct cubicle *handle);

/* Adds an option for cubicle_start, which checks it. Names and values are those of the flags of
 * `cubectl run`: "memory" and "512". `value` is NULL for a flag that takes none. */
int cubicle_set(struct cubicle *handle, const char *name, const char *value);
/* Has `notice` called, from inside later calls, with lines for a person: which kind of sandbox was
 * chosen, or that an image is being pulled. */
void cubicle_on_notice(struct cubicle *handle, void (*notice)(const char *line, void *context),
                       void *context);

/* Starts the sandbox. The first use of an image can take minutes. */
int cubicle_start(struct cubicle *handle);
/* "microvm" or "container" while it is started, and otherwise "". */
const char *cubicle_backend(const struct cubicle *handle);
/* Ends every process in it, and saves its box if it has one. It may then be started again. */
int cubicle_stop(struct cubicle *handle);

enum cubicle_flags {
    /* The command gets a terminal of the size of fds[1], and all that it prints goes there. */
    CUBICLE_TERMINAL = 1
};

/* Starts a command, and the sandbox first if need be. `argv` ends with NULL. Its standard input,
 * output and error are copied from and to `fds`: -1 is /dev/null, and NULL is 0, 1 and 2. The
 * caller may close them at once. One command runs at a time; what it leaves running goes on. */
int cubicle_spawn(struct cubicle *handle, const char *const argv[], const int fds[3],
                  unsigned flags);
/* Waits for the command and for its output to be written. Returns its exit status, or 128 plus the
 * signal that ended it. A program that could not be started is reported here. */
int cubicle_wait(struct cubicle *handle);
/* The two together. */
int cubicle_run(struct cubicle *handle, const char *const argv[], const int fds[3]);
/* Becomes readable when the command has ended, for an event loop; -1 with no sandbox. */
int cubicle_fd(const struct cubicle *handle);
/* Signals the command's process group; SIGWINCH resizes its terminal. Once cubicle_spawn has
 * returned, and until the next call other than cubicle_wait, it is safe in a signal handler and on
 * another thread. It sets no cubicle_error. */
int cubicle_signal(const struct cubicle *handle, int signal);

/* Fields may be added at the end. The texts are "" for a box that is damaged. */
struct cubicle_box {
    const char *name, *source, *backend;
    int64_t created_ms; /* since 1970 */
    int running;
};

/* These take a handle that is not started. */

/* Calls `visit` with each box, in the order of their names. */
int cubicle_box_list(struct cubicle *handle,
                     void (*visit)(const struct cubicle_box *box, void *context), void *context);
int cubicle_box_copy(struct cubicle *handle, const char *from, const char *to);
int cubicle_box_remove(struct cubicle *handle, const char *name);
/* Removes the stored images that no box needs. */
int cubicle_prune(struct cubicle *handle);

#ifdef __cplusplus
}
#endif

#endif
