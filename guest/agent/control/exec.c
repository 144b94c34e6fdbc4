#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "guest/agent/control/calls.h"
#include "guest/agent/process/command.h"
#include "guest/agent/system/identity.h"

struct relay {
    struct output_reader reader;
    struct command *command;
    int fd;
    bool host_gone;
};

static struct winsize size_of(const Cube__AgentTerminal *terminal)
{
    return (struct winsize){.ws_row = (uint16_t)terminal->rows,
                            .ws_col = (uint16_t)terminal->columns};
}

static struct command *start(const Cube__AgentExec *request, struct error *err)
{
    struct account account;
    if (!identity_account(request->user, &account, err))
        return NULL;

    char *login[] = {"/bin/bash", "-l", "-c", request->shell};
    bool shell = !text_empty(request->shell);
    char **argv = shell ? login : request->argv;
    size_t count = shell ? ARRAY_SIZE(login) : request->n_argv;
    Envd__Program program = ENVD__PROGRAM__INIT;
    if (count > 0) {
        program.cmd = argv[0];
        program.args = argv + 1;
        program.n_args = count - 1;
    }
    program.cwd = request->directory;

    auto_free Envd__MapEntry *pairs = xcalloc(request->n_environment + 1, sizeof(*pairs));
    auto_free Envd__MapEntry **envs = xcalloc(request->n_environment + 1, sizeof(*envs));
    for (size_t i = 0; i < request->n_environment; i++) {
        envs[i] = &pairs[i];
        envd__map_entry__init(envs[i]);
        envs[i]->key = request->environment[i]->key;
        envs[i]->value = request->environment[i]->value;
    }
    program.envs = envs;
    program.n_envs = request->n_environment;

    struct winsize size = request->terminal ? size_of(request->terminal) : (struct winsize){0};
    struct command_options options = {
        .program = &program,
        .account = &account,
        .terminal = request->terminal ? &size : NULL,
        .input = request->input,
        .make_directory = request->make_directory,
        .hidden = true,
    };
    return command_start(&options, err);
}

/* What a command no longer reads is dropped, so that the end of the connection is still seen. */
static bool feed(const void *data, size_t size, void *command, struct error *err)
{
    (void)err;
    command_write(command, data, size, NULL);
    return true;
}

/* After the input, if there is any, the host sends nothing more but its hanging up. */
static void follow_host(void *argument)
{
    struct relay *relay = argument;
    struct error err;
    if (channel_receive(relay->fd, feed, relay->command, TASK_FOREVER, &err)) {
        command_close_input(relay->command, NULL);
        task_wait_fd(relay->fd, EV_READ, TASK_FOREVER);
    }
    relay->host_gone = true;
    task_signal_notify(&relay->reader.wake);
}

static bool relay_events(int fd, const struct command *command, struct relay *relay,
                         struct error *err)
{
    while (!relay->host_gone) {
        const struct output_chunk *chunk = output_next(&relay->reader);
        Cube__AgentExecEvent event = CUBE__AGENT_EXEC_EVENT__INIT;
        if (chunk) {
            *(chunk->stream == OUTPUT_STDOUT ? &event.output : &event.errors) =
                (ProtobufCBinaryData){chunk->size, (uint8_t *)chunk->data};
        } else if (output_sealed(command->output)) {
            event.ended = true;
            event.status = WIFEXITED(command->end.status) ? WEXITSTATUS(command->end.status)
                                                          : 128 + WTERMSIG(command->end.status);
        } else {
            task_signal_wait(&relay->reader.wake, TASK_FOREVER);
            continue;
        }
        if (!stream_write_message(fd, &event, TASK_FOREVER, err))
            return false;
        if (event.ended)
            return true;
    }
    return error_set(err, ERROR_CANCELLED, "the host has gone");
}

bool call_exec(struct call *call, struct error *err)
{
    const Cube__AgentExec *request = call->request;
    auto_command struct command *command = start(request, err);
    if (!command)
        return false;
    struct relay relay = {.command = command, .fd = call->fd};
    output_join(command->output, &relay.reader);
    struct task_group follower = {0};
    task_group_start(&follower, follow_host, &relay);

    Cube__AgentExecStarted started = CUBE__AGENT_EXEC_STARTED__INIT;
    started.pid = (uint32_t)command->pid;
    bool whole = call_reply(call, &started, err) && relay_events(call->fd, command, &relay, err);
    output_leave(&relay.reader);
    if (!whole && !request->detach)
        command_signal(command, SIGKILL);
    /* Closing on a host that still sends could cost it the last events. */
    if (!whole || !request->input)
        shutdown(call->fd, SHUT_RDWR);
    task_group_wait(&follower);
    return whole;
}

bool call_steer(struct call *call, struct error *err)
{
    const Cube__AgentSteer *request = call->request;
    auto_command struct command *command = command_find_hidden((pid_t)request->pid);
    if (command && request->signal)
        command_signal(command, (int)request->signal);
    if (!command || !request->terminal)
        return true;
    struct winsize size = size_of(request->terminal);
    return command_resize(command, &size, err);
}
