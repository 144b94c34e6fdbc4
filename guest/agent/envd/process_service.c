#include <ctype.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "guest/agent/envd/access.h"
#include "guest/agent/envd/envd.h"
#include "guest/agent/process/command.h"

static Envd__Nothing nothing = ENVD__NOTHING__INIT;

static Envd__EventReply reply_of(Envd__ProcessEvent *event)
{
    Envd__EventReply reply = ENVD__EVENT_REPLY__INIT;
    reply.event = event;
    return reply;
}

static bool send_event(struct connect_call *call, Envd__ProcessEvent *event, struct error *err)
{
    Envd__EventReply reply = reply_of(event);
    return connect_send(call, &reply, err);
}

static bool send_start(struct connect_call *call, pid_t pid, struct error *err)
{
    Envd__Started started = ENVD__STARTED__INIT;
    started.pid = (uint32_t)pid;
    Envd__ProcessEvent event = ENVD__PROCESS_EVENT__INIT;
    event.kind_case = ENVD__PROCESS_EVENT__KIND_START;
    event.start = &started;
    return send_event(call, &event, err);
}

static bool send_output(struct connect_call *call, const struct output_chunk *chunk, bool terminal,
                        struct error *err)
{
    Envd__Output output = ENVD__OUTPUT__INIT;
    output.stream_case = terminal                         ? ENVD__OUTPUT__STREAM_PTY
                         : chunk->stream == OUTPUT_STDOUT ? ENVD__OUTPUT__STREAM_STDOUT
                                                          : ENVD__OUTPUT__STREAM_STDERR;
    output.pty = (ProtobufCBinaryData){chunk->size, (uint8_t *)chunk->data}; /* one of a union */
    Envd__ProcessEvent event = ENVD__PROCESS_EVENT__INIT;
    event.kind_case = ENVD__PROCESS_EVENT__KIND_DATA;
    event.data = &output;
    return send_event(call, &event, err);
}

static bool send_end(struct connect_call *call, struct command_end end, struct error *err)
{
    int status = end.status;
    char text[80], explained[sizeof(text) + sizeof(": " COMMAND_OUT_OF_MEMORY)];
    Envd__Ended ended = ENVD__ENDED__INIT;
    ended.exited = WIFEXITED(status);
    ended.exit_code = ended.exited ? WEXITSTATUS(status) : -1;
    if (ended.exited) {
        text_format(text, sizeof(text), "exit status %d", ended.exit_code);
    } else {
        const char *cause = strsignal(WTERMSIG(status));
        text_format(text, sizeof(text), "signal: %c%s", tolower(cause[0]), cause + 1);
    }
    ended.status = text;
    text_format(explained, sizeof(explained), "%s: " COMMAND_OUT_OF_MEMORY, text);
    ended.error = end.out_of_memory ? explained : ended.exit_code ? text : "";
    Envd__ProcessEvent event = ENVD__PROCESS_EVENT__INIT;
    event.kind_case = ENVD__PROCESS_EVENT__KIND_END;
    event.end = &ended;
    return send_event(call, &event, err);
}

/* Sends the start, and the output from now until the command has ended. */
static bool follow(struct connect_call *call, struct command *command, struct error *err)
{
    Envd__ProcessEvent quiet = ENVD__PROCESS_EVENT__INIT;
    quiet.kind_case = ENVD__PROCESS_EVENT__KIND_KEEPALIVE;
    quiet.keepalive = &nothing;
    Envd__EventReply keepalive = reply_of(&quiet);

    auto_cleanup(output_leave) struct output_reader reader;
    output_join(command->output, &reader);
    for (bool going = send_start(call, command->pid, err); going;) {
        const struct output_chunk *chunk = output_next(&reader);
        if (chunk)
            going = send_output(call, chunk, command->terminal, err);
        else if (reader.cut_off)
            return error_set(err, ERROR_QUOTA,
                             "this client read the output of process %d too slowly for its other "
                             "clients; connect again to go on",
                             command->pid);
        else if (output_sealed(command->output))
            return true;
        else
            going = connect_wait(call, &reader.wake, &keepalive, err);
    }
    return false;
}

static bool read_size(const Envd__Terminal *terminal, struct winsize *size, struct error *err)
{
    uint32_t columns = terminal->size ? terminal->size->cols : 0;
    uint32_t rows = terminal->size ? terminal->size->rows : 0;
    *size = (struct winsize){.ws_col = (uint16_t)columns, .ws_row = (uint16_t)rows};
    return (columns <= UINT16_MAX && rows <= UINT16_MAX) ||
           error_set(err, ERROR_INVALID, "a PTY cannot be %u by %u", columns, rows);
}

static bool start(struct connect_call *call, const void *message, struct error *err)
{
    const Envd__StartRequest *request = message;
    struct account account;
    struct winsize size;
    if (!access_account(connect_exchange(call), &account, err) ||
        (request->pty && !read_size(request->pty, &size, err)))
        return false;
    struct command_options options = {
        .program = request->process,
        .account = &account,
        .tag = request->tag,
        .terminal = request->pty ? &size : NULL,
        .input = request->input_case == ENVD__START_REQUEST__INPUT__NOT_SET || request->stdin,
        .lifetime_ms = connect_timeout_ms(call),
    };
    auto_command struct command *command = command_start(&options, err);
    if (!command || !follow(call, command, err))
        return false;
    if (command->expired)
        return error_set(err, ERROR_TIMEOUT, "the time-out of %" PRId64 " ms has passed",
                         options.lifetime_ms);
    return send_end(call, command->end, err);
}

static bool reconnect(struct connect_call *call, const void *message, struct error *err)
{
    const Envd__ProcessRequest *request = message;
    auto_command struct command *command = command_find(request->process, err);
    if (command)
        return follow(call, command, err) && send_end(call, command->end, err);
    pid_t pid;
    struct command_end end;
    return command_find_ended(request->process, &pid, &end) && send_start(call, pid, err) &&
           send_end(call, end, err);
}

static bool list(struct connect_call *call, const void *message, struct error *err)
{
    (void)message;
    auto_message Envd__ProcessList *reply = xnew(Envd__ProcessList);
    envd__process_list__init(reply);
    for (const struct command *command = NULL; (command = command_next(command));) {
        Envd__ProcessInfo info = ENVD__PROCESS_INFO__INIT;
        info.config = command->program;
        info.pid = (uint32_t)command->pid;
        info.tag = command->tag;
        array_append(reply->processes, reply->n_processes, message_copy(&info));
    }
    return connect_send(call, reply, err);
}

static bool update(struct connect_call *call, const void *message, struct error *err)
{
    (void)call;
    const Envd__UpdateRequest *request = message;
    struct winsize size;
    auto_command struct command *command = command_find(request->process, err);
    return command && (!request->pty || (read_size(request->pty, &size, err) &&
                                         command_resize(command, &size, err)));
}

static bool write_input(struct command *command, const Envd__Input *input, struct error *err)
{
    if (!input || input->stream_case == ENVD__INPUT__STREAM__NOT_SET)
        return error_set(err, ERROR_INVALID, "the request has no input");
    if (command->terminal != (input->stream_case == ENVD__INPUT__STREAM_PTY))
        return error_set(err, ERROR_INVALID, "the input of process %d is its %s", command->pid,
                         command->terminal ? "PTY, not stdin" : "stdin: it has no PTY");
    const ProtobufCBinaryData *bytes = command->terminal ? &input->pty : &input->stdin;
    return command_write(command, bytes->data, bytes->len, err);
}

static bool send_input(struct connect_call *call, const void *message, struct error *err)
{
    (void)call;
    const Envd__InputRequest *request = message;
    auto_command struct command *command = command_find(request->process, err);
    return command && write_input(command, request->input, err);
}

static bool take_step(struct command **command, const Envd__InputStep *step, struct error *err)
{
    if (step->kind_case == ENVD__INPUT_STEP__KIND_START) {
        command_release(command);
        return (*command = command_find(step->start->process, err)) != NULL;
    }
    if (step->kind_case != ENVD__INPUT_STEP__KIND_DATA)
        return true;
    return *command ? write_input(*command, step->data->input, err)
                    : error_set(err, ERROR_INVALID, "input came before the start event");
}

static bool stream_input(struct connect_call *call, const void *first, struct error *err)
{
    auto_command struct command *command = NULL;
    for (bool going = take_step(&command, first, err); going;) {
        auto_message void *step = NULL;
        if (!connect_receive(call, &step, err))
            return false;
        if (!step)
            return true;
        going = take_step(&command, step, err);
    }
    return false;
}

static bool send_signal(struct connect_call *call, const void *message, struct error *err)
{
    (void)call;
    const Envd__SignalRequest *request = message;
    auto_command struct command *command = command_find(request->process, err);
    if (!command)
        return false;
    if (request->signal != ENVD__SIGNAL__SIGNAL_SIGKILL &&
        request->signal != ENVD__SIGNAL__SIGNAL_SIGTERM)
        return error_set(err, ERROR_INVALID, "the signal must be SIGTERM or SIGKILL");
    command_signal(command, request->signal == ENVD__SIGNAL__SIGNAL_SIGKILL ? SIGKILL : SIGTERM);
    return true;
}

static bool close_stdin(struct connect_call *call, const void *message, struct error *err)
{
    (void)call;
    const Envd__ProcessRequest *request = message;
    auto_command struct command *command = command_find(request->process, err);
    return command && command_close_input(command, err);
}

static const struct connect_method methods[] = {
    {"Start", CONNECT_SERVER_STREAM, start},
    {"Connect", CONNECT_SERVER_STREAM, reconnect},
    {"List", CONNECT_UNARY, list},
    {"Update", CONNECT_UNARY, update},
    {"SendInput", CONNECT_UNARY, send_input},
    {"StreamInput", CONNECT_CLIENT_STREAM, stream_input},
    {"SendSignal", CONNECT_UNARY, send_signal},
    {"CloseStdin", CONNECT_UNARY, close_stdin},
};

const struct connect_service envd_process_service = {&envd__process__descriptor, methods,
                                                     ARRAY_SIZE(methods)};
