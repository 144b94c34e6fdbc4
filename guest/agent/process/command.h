/* The commands that clients and the host have started. A command outlives its client. It has ended
 * once its process has exited and its output is complete. */
#pragma once

#include "guest/agent/process/output.h"
#include "guest/agent/process/spawn.h"
#include "proto/envd_process.pb-c.h"

enum {
    COMMANDS_MAX = 2048,
    COMMAND_ENVIRONMENT_MAX = 4096,
};

struct command_options {
    const Envd__Program *program;
    const struct account *account;
    const char *tag;                /* may be NULL */
    const struct winsize *terminal; /* NULL: pipes */
    bool input;
    bool make_directory;
    /* It is the host's: clients do not see it, and it ends with its process even if that left
     * children which hold its output open. */
    bool hidden;
    int64_t lifetime_ms; /* it is killed after this long; 0: never */
};

#define COMMAND_OUT_OF_MEMORY "the sandbox ran out of memory, and the kernel killed a process"

struct command_end {
    int status;         /* as waitpid gives it */
    bool out_of_memory; /* it failed, and the kernel killed for memory while it ran */
};

struct command {
    pid_t pid;
    Envd__Program *program;
    char *tag;
    bool terminal, hidden;
    bool expired;           /* its lifetime ran out */
    struct command_end end; /* once it has ended */
    struct output *output;  /* sealed once it has ended */
    /* Private. */
    TAILQ_ENTRY(command) link;
    size_t references;
    bool exited, signalled, output_ended;
    int input;
    uint64_t earlier_oom_kills;
    struct task_mutex input_order;
    struct event *timer;
};

/* Waits. Returns a reference, or NULL. No output is lost if a reader joins before the caller next
 * waits. */
struct command *command_start(const struct command_options *options, struct error *err);
/* A reference to a running command, or NULL with ERROR_NOT_FOUND. */
struct command *command_find(const Envd__Selector *selector, struct error *err);
/* A reference to one of the host's, or NULL. */
struct command *command_find_hidden(pid_t pid);
/* The pid and end of one that ended a short while ago. */
bool command_find_ended(const Envd__Selector *selector, pid_t *pid, struct command_end *end);
/* The running command that was started after `previous`, or the first after NULL. */
const struct command *command_next(const struct command *previous);

/* Takes the address of a reference, which may be NULL. */
void command_release(struct command **command);
#define auto_command auto_cleanup(command_release)

/* Signals its whole process group. */
void command_signal(struct command *command, int signal);
/* Waits until the command has taken it all. Calls take effect in the order they were made. */
bool command_write(struct command *command, const void *data, size_t size, struct error *err);
bool command_close_input(struct command *command, struct error *err);
bool command_resize(struct command *command, const struct winsize *size, struct error *err);
