#include <signal.h>
#include <sys/wait.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/loop/loop.h"
#include "guest/agent/control/calls.h"
#include "guest/agent/process/command.h"
#include "guest/agent/system/identity.h"

struct relay {
    struct output_reader reader;
    bool host_gone;
};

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

    struct command_options options = {
        .program = &program,
        .account = &account,
        .make_directory = request->make_directory,
        .hidden = true,
    };
    return command_start(&options, err);
}

/* The host sends nothing more, so a readable connection is a closed one. */
static void on_hang_up(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct relay *relay = argument;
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
            event.status = WIFEXITED(command->status) ? WEXITSTATUS(command->status)
                                                      : 128 + WTERMSIG(command->status);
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
    struct relay relay = {0};
    output_join(command->output, &relay.reader);
    struct event *hang_up = event_new(loop_base(), call->fd, EV_READ, on_hang_up, &relay);
    event_add(hang_up, NULL);

    Cube__AgentExecStarted started = CUBE__AGENT_EXEC_STARTED__INIT;
    started.pid = (uint32_t)command->pid;
    bool whole = call_reply(call, &started, err) && relay_events(call->fd, command, &relay, err);
    event_free(hang_up);
    output_leave(&relay.reader);
    if (!whole && !request->detach)
        command_signal(command, SIGKILL);
    return whole;
}
