#include "cubectl/sandbox/exec.h"

#include <signal.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/http/envelope.h"
#include "common/loop/loop.h"
#include "cubectl/sandbox/console.h"
#include "cubectl/sandbox/envd.h"

#define EVENT_MAX (16 * MIB)
#define SERVICE "/process.Process/"

enum {
    INPUT_PIECE_SIZE = 16 << 10,
    CONTROL_D = 4,
};

struct session {
    struct envd envd;
    json_t *request;
    struct http_client *events;
    struct transport *input; /* NULL without a PTY */
    struct task_group helpers;
    struct task_mutex resizing;
    json_int_t pid;
    int exit_status, interrupt;
    bool ended, finished;
    struct error *err;
};

/* Takes over `value`. */
static bool tell(struct session *session, const char *target, const char *key, json_t *value,
                 struct error *err)
{
    auto_json json_t *body = json_pack("{s{sI} so}", "process", "pid", session->pid, key, value);
    return envd_call(&session->envd, target, body, NULL, err);
}

/* The next three leave a failure to the stream of events, which then ends too, and knows why. */

static bool type(struct session *session, const void *keys, size_t size)
{
    struct error ignored;
    auto_free char *text = xmalloc(BASE64_SIZE(size));
    base64_encode(text, keys, size);
    return tell(session, SERVICE "SendInput", "input", json_pack("{ss}", "pty", text), &ignored);
}

static void send_input(void *argument)
{
    struct session *session = argument;
    char keys[INPUT_PIECE_SIZE];
    ssize_t count;
    while ((count = transport_read(session->input, keys, sizeof(keys), TASK_FOREVER, NULL)) > 0)
        type(session, keys, (size_t)count);
    /* The first may only end a line that has no newline. */
    if (count == 0)
        type(session, (char[]){CONTROL_D, CONTROL_D}, 2);
}

static void send_size(void *argument)
{
    struct session *session = argument;
    struct error ignored;
    task_mutex_hold(&session->resizing);
    tell(session, SERVICE "Update", "pty", console_size(), &ignored);
}

static void on_signal(evutil_socket_t number, short events, void *argument)
{
    (void)events;
    struct session *session = argument;
    if (number != SIGWINCH) {
        session->interrupt = number;
        transport_abort(http_client_transport(session->events));
    } else if (session->input && session->pid) {
        task_group_start(&session->helpers, send_size, session);
    }
}

static bool copy_output(const json_t *data, const char *stream, int fd, struct error *err)
{
    const char *text = json_get_text(data, stream);
    size_t size;
    auto_free char *bytes = xmalloc(strlen(text));
    if (!base64_decode(bytes, &size, text, strlen(text)))
        return error_set(err, ERROR_INVALID, "the sandbox sent malformed output");
    return file_write_all(fd, bytes, size) || error_from_errno(err, "write %s", stream);
}

static bool take_event(struct session *session, const json_t *event, struct error *err)
{
    const json_t *start = json_object_get(event, "start"), *end = json_object_get(event, "end");
    if (start && !session->pid) {
        session->pid = json_integer_value(json_object_get(start, "pid"));
        if (session->input && session->pid) {
            console_make_raw();
            task_group_start(&session->helpers, send_input, session);
        }
    }
    if (end) {
        session->ended = true;
        session->exit_status = (int)(json_integer_value(json_object_get(end, "exitCode")) & 0xff);
    }
    const json_t *data = json_object_get(event, "data");
    return copy_output(data, "pty", STDOUT_FILENO, err) &&
           copy_output(data, "stdout", STDOUT_FILENO, err) &&
           copy_output(data, "stderr", STDERR_FILENO, err);
}

static bool follow(struct session *session, struct error *err)
{
    while (!session->ended) {
        bool last;
        auto_free char *text = envelope_read(session->events, EVENT_MAX, &last, err);
        if (!text)
            return false;
        auto_json json_t *message = json_loads(text, 0, NULL);
        const char *cause = json_get_text(json_object_get(message, "error"), "message");
        if (last)
            return error_set(err, ERROR_INTERNAL, "%s", *cause ? cause : "the command has no end");
        if (!take_event(session, json_object_get(message, "event"), err))
            return false;
    }
    return true;
}

static bool follow_until_signal(struct session *session, struct error *err)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGWINCH};
    struct event *watches[ARRAY_SIZE(numbers)];
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        struct sigaction before;
        sigaction(numbers[i], NULL, &before);
        watches[i] = evsignal_new(loop_base(), numbers[i], on_signal, session);
        if (numbers[i] != SIGHUP || before.sa_handler != SIG_IGN) /* as under nohup */
            event_add(watches[i], NULL);
    }
    bool followed = envd_accepted(&session->envd, session->events, err) && follow(session, err);
    console_restore();
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        event_free(watches[i]);
    return followed;
}

static bool start(struct session *session, struct error *err)
{
    size_t whole;
    auto_free char *envelope = envelope_pack(session->request, &whole);
    session->events =
        envd_begin(&session->envd, "POST", SERVICE "Start", ENVELOPE_TYPE, (int64_t)whole, err);
    return session->events && http_client_write(session->events, envelope, whole, err) &&
           http_client_end(session->events, err);
}

static void run(void *argument)
{
    struct session *session = argument;
    session->finished = start(session, session->err) && follow_until_signal(session, session->err);
    if (session->input)
        transport_abort(session->input);
    /* A command outlives its client unless it is told not to. */
    if (!session->finished && session->interrupt && session->pid) {
        session->exit_status = 128 + session->interrupt;
        session->finished = tell(session, SERVICE "SendSignal", "signal",
                                 json_string("SIGNAL_SIGKILL"), session->err);
    }
    task_group_wait(&session->helpers);
}

static bool execute(const char *id, json_t *process, const char *user, bool terminal,
                    int *exit_status, struct error *err)
{
    auto_json json_t *request = json_pack("{sO sb so*}", "process", process, "stdin", terminal,
                                          "pty", terminal ? console_size() : NULL);
    struct session session = {.request = request, .err = err};
    signal(SIGPIPE, SIG_IGN);
    if (envd_open(&session.envd, id, user, err) &&
        (!terminal || (session.input = console_input(err))))
        task_run(run, &session);
    *exit_status = session.exit_status;
    transport_free(session.input);
    http_client_free(session.events);
    envd_close(&session.envd);
    return session.finished;
}

bool exec_set_command(json_t *process, char *const *words, size_t count, struct error *err)
{
    auto_json json_t *arguments = json_array();
    bool valid = json_object_set_new(process, "cmd", json_string(words[0])) == 0;
    for (size_t i = 1; valid && i < count; i++)
        valid = json_array_append_new(arguments, json_string(words[i])) == 0;
    json_object_set(process, "args", arguments);
    return valid || error_set(err, ERROR_INVALID, "the command is not valid UTF-8");
}

bool exec_in_sandbox(const char *id, json_t *process, const char *user, int *exit_status,
                     struct error *err)
{
    return execute(id, process, user, false, exit_status, err);
}

bool exec_in_terminal(const char *id, json_t *process, const char *user, int *exit_status,
                      struct error *err)
{
    return execute(id, process, user, true, exit_status, err);
}
