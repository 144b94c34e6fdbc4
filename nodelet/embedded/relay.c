#include "nodelet/embedded/relay.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "common/channel/untrusted.h"
#include "nodelet/embedded/caller.h"
#include "nodelet/machine/cgroup.h"

enum {
    CALL_TIMEOUT_MS = 30000,
    /* A stopped agent must not keep the time-out, or the caller's end, waiting for long. */
    SIGNAL_TIMEOUT_MS = 2000,
    DEATH_TIMEOUT_MS = 1000,
    INPUT_CHUNK = 64 << 10,
};

/* Its two tasks each hold a reference. */
struct relay {
    struct machine *machine;
    int fds[3], connection;
    uint32_t pid;
    bool terminal;
    unsigned references;
};

/* The caller's descriptors are shared with other processes, so they stay blocking, and are used on
 * a worker. */
struct transfer {
    const struct relay *relay;
    int fd;
    void *data;
    ssize_t size;
};

static struct relay *current;

static void release(struct relay *relay)
{
    if (--relay->references > 0)
        return;
    close_fd(&relay->connection);
    for (size_t i = 0; i < ARRAY_SIZE(relay->fds); i++)
        close_fd(&relay->fds[i]);
    free(relay);
}

static Cube__AgentTerminal terminal_of(const struct relay *relay)
{
    struct winsize size = {.ws_row = 24, .ws_col = 80};
    if (ioctl(relay->fds[STDOUT_FILENO], TIOCGWINSZ, &size) < 0)
        ioctl(relay->fds[STDIN_FILENO], TIOCGWINSZ, &size);
    Cube__AgentTerminal terminal = CUBE__AGENT_TERMINAL__INIT;
    terminal.rows = size.ws_row;
    terminal.columns = size.ws_col;
    return terminal;
}

void relay_signal(int signal)
{
    if (!current)
        return;
    Cube__AgentTerminal terminal = terminal_of(current);
    Cube__AgentSteer request = CUBE__AGENT_STEER__INIT;
    request.pid = current->pid;
    if (signal == SIGWINCH && current->terminal)
        request.terminal = &terminal;
    else
        request.signal = (uint32_t)signal;
    auto_free char *channel = xstrdup(current->machine->channel);
    channel_call(channel, "Steer", &request, NULL, SIGNAL_TIMEOUT_MS * time_scale(),
                 &(struct error){0});
}

/* It takes nothing once the command has ended, which shuts the connection down. */
static bool read_work(void *argument, struct error *err)
{
    (void)err;
    struct transfer *job = argument;
    struct pollfd watched[] = {{.fd = job->fd, .events = POLLIN}, {.fd = job->relay->connection}};
    do {
        if (poll(watched, ARRAY_SIZE(watched), -1) > 0 && watched[1].revents)
            return false;
        job->size = read(job->fd, job->data, INPUT_CHUNK);
    } while (job->size < 0 && (errno == EAGAIN || errno == EINTR));
    return job->size > 0;
}

static void carry_input(void *argument)
{
    struct relay *relay = argument;
    auto_free void *data = xmalloc(INPUT_CHUNK);
    struct transfer job = {relay, relay->fds[STDIN_FILENO], data, 0};
    while (task_offload(read_work, &job, NULL) &&
           channel_send(relay->connection, data, (size_t)job.size, TASK_FOREVER, NULL))
        continue;
    channel_send_end(relay->connection, NULL, TASK_FOREVER, NULL);
    close_fd(&relay->fds[STDIN_FILENO]);
    release(relay);
}

static bool write_work(void *argument, struct error *err)
{
    const struct transfer *job = argument;
    for (ssize_t done = 0, count; done < job->size; done += MAX(count, 0)) {
        count = write(job->fd, (char *)job->data + done, (size_t)(job->size - done));
        if (count < 0 && errno != EAGAIN && errno != EINTR)
            return error_from_errno(err, "write the command's output");
        if (count < 0)
            task_wait_fd(job->fd, EV_WRITE, TASK_FOREVER);
    }
    return true;
}

/* If nobody reads any more, the command learns of it as it would from a pipe. */
static bool pass_on(struct relay *relay, int stream, ProtobufCBinaryData bytes, struct error *err)
{
    struct transfer job = {relay, relay->fds[stream], bytes.data, (ssize_t)bytes.len};
    if (bytes.len == 0 || task_offload(write_work, &job, err))
        return true;
    if (err->system_errno != EPIPE)
        return false;
    relay_signal(SIGPIPE);
    return true;
}

static bool explain_loss(const struct relay *relay, struct error *err)
{
    char reason[ERROR_MESSAGE_MAX];
    if (current == relay &&
        task_wait_fd(relay->machine->pidfd, EV_READ, DEATH_TIMEOUT_MS * time_scale()) &&
        current == relay) {
        machine_explain_death(relay->machine, reason, sizeof(reason));
        return error_set(err, ERROR_INTERNAL, "the sandbox is gone: %s", reason);
    }
    return error_prefix(err, "wait for the command");
}

static bool follow(struct relay *relay, int *status, struct error *err)
{
    for (;;) {
        auto_message Cube__AgentExecEvent *event =
            untrusted_read(relay->connection, &cube__agent_exec_event__descriptor,
                           2 * (size_t)CHANNEL_CHUNK_MAX, TASK_FOREVER, err);
        if (!event)
            return explain_loss(relay, err);
        if (!pass_on(relay, STDOUT_FILENO, event->output, err) ||
            !pass_on(relay, STDERR_FILENO, event->errors, err))
            return false;
        *status = event->status & UINT8_MAX;
        if (event->ended)
            return true;
    }
}

static void note_memory_kill(const struct machine *machine)
{
    struct cgroup_usage usage = {0};
    if (cgroup_measure(machine->cgroup, &usage, NULL) && usage.oom_kills)
        caller_note("the sandbox ran out of its %u MiB of memory", machine->resources.memory_mb);
}

static void carry_output(void *argument)
{
    struct relay *relay = argument;
    struct error err;
    Cube__EmbeddedReply reply = CUBE__EMBEDDED_REPLY__INIT;
    bool ended = follow(relay, &reply.status, &err);
    shutdown(relay->connection, SHUT_RDWR);
    close_fd(&relay->fds[STDOUT_FILENO]);
    close_fd(&relay->fds[STDERR_FILENO]);
    if (current == relay) {
        current = NULL;
        if (ended && reply.status == 128 + SIGKILL)
            note_memory_kill(relay->machine);
        if (ended)
            caller_reply(&reply);
        else
            caller_fail(&err);
    }
    release(relay);
}

static bool execute(struct relay *relay, const Cube__EmbeddedRun *run, struct error *err)
{
    if (current)
        return error_set(err, ERROR_CONFLICT, "a command is running already");
    Cube__AgentTerminal terminal = terminal_of(relay);
    Cube__AgentExec command = CUBE__AGENT_EXEC__INIT;
    command.argv = run->argv;
    command.n_argv = run->n_argv;
    command.input = true;
    command.terminal = run->terminal ? &terminal : NULL;
    auto_message Cube__AgentExecStarted *started = NULL;
    relay->connection = channel_open(relay->machine->channel, "Exec", &command, &started,
                                     CALL_TIMEOUT_MS * time_scale(), err);
    if (relay->connection >= 0)
        relay->pid = started->pid;
    else if (text_after(err->message, "cannot start '"))
        err->code = ERROR_NOT_FOUND;
    return relay->connection >= 0;
}

bool relay_start(struct machine *machine, const Cube__EmbeddedRun *run, const int fds[3],
                 struct error *err)
{
    struct relay *relay = xnew(struct relay);
    *relay = (struct relay){machine, {fds[0], fds[1], fds[2]}, -1, 0, run->terminal, 1};
    if (!execute(relay, run, err)) {
        release(relay);
        return false;
    }
    current = relay;
    relay->references++;
    task_start(carry_input, relay);
    task_start(carry_output, relay);
    return true;
}

void relay_abandon(void)
{
    if (current)
        shutdown(take_pointer(&current)->connection, SHUT_RDWR);
}
