#include "guest/agent/process/command.h"

#include <signal.h>
#include <sys/wait.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/message.h"
#include "common/base/text.h"
#include "common/loop/loop.h"
#include "guest/agent/file/path.h"
#include "guest/agent/system/identity.h"
#include "guest/agent/system/journal.h"
#include "guest/agent/system/oom.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum {
    ENDED_MAX = 64,
    ENDED_KEPT_MS = 30000,
    INPUT_RECHECK_MS = 1000,
};

static TAILQ_HEAD(, command) running = TAILQ_HEAD_INITIALIZER(running);
static size_t command_count;

static struct ended {
    pid_t pid;
    char *tag;
    struct command_end end;
    int64_t kept_until;
} ended[ENDED_MAX];
static size_t ended_count;

void command_release(struct command **reference)
{
    struct command *command = take_pointer(reference);
    if (!command || --command->references > 0)
        return;
    output_free(command->output);
    close_fd(&command->input);
    message_free(command->program);
    free(command->tag);
    free(command);
    command_count--;
}

static void remember_end(const struct command *command)
{
    struct ended *slot = &ended[ended_count++ % ENDED_MAX];
    free(slot->tag);
    *slot = (struct ended){command->pid, xstrdup(command->tag), command->end,
                           clock_monotonic_ms() + ENDED_KEPT_MS * time_scale()};
    bool killed = WIFSIGNALED(command->end.status);
    journal_add("process %d ended with %s %d%s", command->pid, killed ? "signal" : "exit code",
                killed ? WTERMSIG(command->end.status) : WEXITSTATUS(command->end.status),
                command->end.out_of_memory ? ": " COMMAND_OUT_OF_MEMORY : "");
}

/* A plain command lasts while its children hold its output, as `$(...)` does in a shell. */
static void end_if_complete(struct command *command)
{
    bool awaits_output = !command->hidden && !command->terminal && !command->signalled;
    if (output_sealed(command->output) || !command->exited ||
        (awaits_output && !command->output_ended))
        return;
    command->end.out_of_memory = !command->hidden && !command->signalled &&
                                 command->end.status != 0 &&
                                 oom_kill_count() > command->earlier_oom_kills;
    /* The Python SDK's exception shows only the standard error. */
    bool remarks = command->end.out_of_memory && !command->terminal;
    output_seal(command->output, remarks ? "cubicle: " COMMAND_OUT_OF_MEMORY "\n" : NULL);
    TAILQ_REMOVE(&running, command, link);
    if (command->timer)
        event_free(take_pointer(&command->timer));
    if (!command->hidden)
        remember_end(command);
}

static void on_exit_status(int status, void *context)
{
    auto_command struct command *command = context;
    command->exited = true;
    command->end.status = status;
    end_if_complete(command);
}

static void on_output_end(void *context)
{
    auto_command struct command *command = context;
    command->output_ended = true;
    end_if_complete(command);
}

void command_signal(struct command *command, int signal)
{
    if (output_sealed(command->output))
        return;
    kill(-command->pid, signal);
    command->signalled = true;
    end_if_complete(command);
}

static void on_lifetime_over(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct command *command = context;
    command->expired = true;
    command_signal(command, SIGKILL);
}

static bool build_environment(const struct command_options *options,
                              struct environment *environment, struct error *err)
{
    const Envd__Program *program = options->program;
    if (program->n_envs > COMMAND_ENVIRONMENT_MAX)
        return error_set(err, ERROR_INVALID, "a command can have at most %d environment variables",
                         COMMAND_ENVIRONMENT_MAX);
    environment_set(environment, "PATH", DEFAULT_PATH, NULL);
    environment_set(environment, "HOME", options->account->home, NULL);
    environment_set(environment, "USER", options->account->name, NULL);
    environment_set(environment, "LOGNAME", options->account->name, NULL);
    environment_add(environment, identity_environment());
    for (size_t i = 0; i < program->n_envs; i++)
        if (!environment_set(environment, program->envs[i]->key, program->envs[i]->value, err))
            return false;
    return true;
}

static bool make_directory(void *argument, struct error *err)
{
    const struct spawn_request *request = argument;
    return path_make_folders(request->directory, request->account, err);
}

static bool start_child(const struct command_options *options, struct command *command,
                        struct child *child, struct error *err)
{
    const Envd__Program *program = options->program;
    auto_environment struct environment environment = {0};
    char directory[PATH_MAX];
    if (!build_environment(options, &environment, err) ||
        !path_resolve(program->cwd, options->account->home, identity_directory(), directory, err))
        return false;
    /* Service accounts have homes such as /nonexistent. */
    if (text_empty(program->cwd) && text_empty(identity_directory()) && access(directory, F_OK) < 0)
        text_copy(directory, sizeof(directory), "/");

    auto_free char **argv = xcalloc(program->n_args + 2, sizeof(char *));
    argv[0] = program->cmd;
    for (size_t i = 0; i < program->n_args; i++)
        argv[i + 1] = program->args[i];
    struct spawn_request request = {argv,      &environment,      options->account,
                                    directory, options->terminal, .input = options->input};
    return (!options->make_directory || task_offload(make_directory, &request, err)) &&
           spawn(&request, child, on_exit_status, command, err);
}

struct command *command_start(const struct command_options *options, struct error *err)
{
    const Envd__Program *program = options->program;
    if (!program || text_empty(program->cmd)) {
        error_format(err, ERROR_INVALID, "the request names no program");
        return NULL;
    }
    if (command_count >= COMMANDS_MAX) {
        error_format(err, ERROR_QUOTA, "the sandbox already runs %d commands", COMMANDS_MAX);
        return NULL;
    }
    struct command *command = xnew(struct command);
    struct child child;
    uint64_t earlier_oom_kills = options->hidden ? 0 : oom_kill_count();
    command_count++;
    if (!start_child(options, command, &child, err)) {
        command_count--;
        free(command);
        return NULL;
    }
    *command = (struct command){
        .pid = child.pid,
        .program = message_copy(program),
        .tag = xstrdup(options->tag ? options->tag : ""),
        .terminal = options->terminal != NULL,
        .hidden = options->hidden,
        .output = output_new(child.output, child.errors, on_output_end, command),
        .references = 3, /* the caller's, the process's and the output's */
        .input = child.input,
        .earlier_oom_kills = earlier_oom_kills,
    };
    TAILQ_INSERT_TAIL(&running, command, link);
    if (options->lifetime_ms > 0) {
        struct timeval lifetime = loop_interval(options->lifetime_ms);
        command->timer = evtimer_new(loop_base(), on_lifetime_over, command);
        event_add(command->timer, &lifetime);
    }
    if (!command->hidden)
        journal_add("process %d started as %s: %s %s", command->pid, options->account->name,
                    program->cmd, program->n_args ? program->args[program->n_args - 1] : "");
    return command;
}

static bool selects(const Envd__Selector *selector, pid_t pid, const char *tag)
{
    if (selector->by_case == ENVD__SELECTOR__BY_PID)
        return selector->pid == (uint32_t)pid;
    return selector->by_case == ENVD__SELECTOR__BY_TAG && *tag && text_equal(selector->tag, tag);
}

const struct command *command_next(const struct command *previous)
{
    const struct command *command = previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&running);
    while (command && command->hidden)
        command = TAILQ_NEXT(command, link);
    return command;
}

struct command *command_find(const Envd__Selector *selector, struct error *err)
{
    if (!selector || selector->by_case == ENVD__SELECTOR__BY__NOT_SET) {
        error_format(err, ERROR_INVALID, "the request names no process by pid or tag");
        return NULL;
    }
    struct command *command;
    TAILQ_FOREACH (command, &running, link)
        if (!command->hidden && selects(selector, command->pid, command->tag)) {
            command->references++;
            return command;
        }
    if (selector->by_case == ENVD__SELECTOR__BY_PID)
        error_format(err, ERROR_NOT_FOUND, "process with pid %u not found", selector->pid);
    else
        error_format(err, ERROR_NOT_FOUND, "process with tag %s not found", selector->tag);
    return NULL;
}

struct command *command_find_hidden(pid_t pid)
{
    struct command *command;
    TAILQ_FOREACH (command, &running, link)
        if (command->hidden && command->pid == pid) {
            command->references++;
            return command;
        }
    return NULL;
}

bool command_find_ended(const Envd__Selector *selector, pid_t *pid, struct command_end *end)
{
    for (size_t age = 1; selector && age <= MIN(ended_count, ENDED_MAX); age++) {
        const struct ended *slot = &ended[(ended_count - age) % ENDED_MAX];
        if (selects(selector, slot->pid, slot->tag) && clock_monotonic_ms() < slot->kept_until) {
            *pid = slot->pid;
            *end = slot->end;
            return true;
        }
    }
    return false;
}

bool command_write(struct command *command, const void *data, size_t size, struct error *err)
{
    task_mutex_hold(&command->input_order);
    if (command->input < 0)
        return error_set(err, ERROR_CONFLICT, "stdin of process %d is not enabled, or was closed",
                         command->pid);
    for (size_t done = 0; done < size;) {
        ssize_t count = write(command->input, (const char *)data + done, size - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EAGAIN || output_sealed(command->output))
            return error_set(err, ERROR_CONFLICT, "process %d no longer reads its input",
                             command->pid);
        else
            task_wait_fd(command->input, EV_WRITE, INPUT_RECHECK_MS);
    }
    return true;
}

bool command_close_input(struct command *command, struct error *err)
{
    if (command->terminal)
        return error_set(err, ERROR_INVALID, "a PTY has no stdin to close; send it Ctrl+D (0x04)");
    task_mutex_hold(&command->input_order);
    close_fd(&command->input);
    return true;
}

bool command_resize(struct command *command, const struct winsize *size, struct error *err)
{
    if (!command->terminal)
        return error_set(err, ERROR_INVALID, "process %d has no PTY", command->pid);
    return ioctl(command->input, TIOCSWINSZ, size) == 0 || error_from_errno(err, "resize the PTY");
}
