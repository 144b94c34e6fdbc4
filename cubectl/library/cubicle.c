#include "cubectl/library/cubicle.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* For its numbers alone. */
#include "common/base/error.h"
#include "cubectl/library/child.h"

enum state {
    IDLE,
    STARTED,
    RUNNING,
    /* The helper has gone, and its descriptor stays until cubicle_signal can no longer come. */
    ENDED,
};

struct cubicle {
    struct child child;
    enum state state;
    char **options;
    size_t option_count;
    int unset; /* a failure of cubicle_set, after which nothing starts */
    void (*notice)(const char *line, void *context);
    void *context;
    char backend[16];
    char error[ERROR_MESSAGE_MAX];
};

printf_like(3, 4) static int fail(struct cubicle *handle, int failure, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(handle->error, sizeof(handle->error), format, arguments);
    va_end(arguments);
    return failure;
}

static int failure_of(uint32_t code)
{
    switch (code) {
    case ERROR_INVALID:
        return CUBICLE_INVALID;
    case ERROR_UNSUPPORTED:
    case ERROR_FORBIDDEN:
        return CUBICLE_UNSUPPORTED;
    case ERROR_NOT_FOUND:
        return CUBICLE_NOT_FOUND;
    case ERROR_CONFLICT:
    case ERROR_EXISTS:
        return CUBICLE_BUSY;
    default:
        return CUBICLE_FAILED;
    }
}

static void free_reply(Cube__EmbeddedReply **reply)
{
    cube__embedded_reply__free_unpacked(*reply, NULL);
}

#define auto_reply __attribute__((cleanup(free_reply)))

/* Passes on notices until the reply comes, which goes to *kept if it is a success. */
static int await(struct cubicle *handle, Cube__EmbeddedReply **kept)
{
    for (;;) {
        auto_reply Cube__EmbeddedReply *reply = child_receive(&handle->child);
        if (!reply || reply->last)
            handle->state = ENDED;
        if (!reply)
            return fail(handle, CUBICLE_FAILED, "the sandbox is gone: wait for cube-box: %m");
        if (reply->code)
            return fail(handle, reply->expired ? CUBICLE_TIMED_OUT : failure_of(reply->code), "%s",
                        reply->message);
        if (!*reply->note) {
            *kept = reply;
            reply = NULL;
            return 0;
        }
        if (handle->notice)
            handle->notice(reply->note, handle->context);
    }
}

/* A helper that has gone has left its last word to be read, so only another failure counts. */
static int send_request(struct cubicle *handle, const Cube__EmbeddedRequest *request)
{
    if (child_send(&handle->child, request) || errno == EPIPE)
        return 0;
    return fail(handle, CUBICLE_FAILED, "write to cube-box: %m");
}

static void end(struct cubicle *handle)
{
    child_end(&handle->child);
    handle->state = IDLE;
    *handle->backend = '\0';
}

/* Starts a helper with its first request. It stays only if that succeeds. */
static int begin(struct cubicle *handle, const Cube__EmbeddedRequest *request,
                 Cube__EmbeddedReply **reply)
{
    char path[PATH_MAX] = "cube-box";
    if (handle->state != IDLE)
        return fail(handle, CUBICLE_INVALID, "this handle has a sandbox; stop that first");
    if (!child_find(path) || !child_start(&handle->child, path))
        return fail(handle, CUBICLE_FAILED, "run %s: %m", path);
    int result = send_request(handle, request) ?: await(handle, reply);
    if (result < 0)
        end(handle);
    return result;
}

struct cubicle *cubicle_new(void)
{
    struct cubicle *handle = calloc(1, sizeof(*handle));
    if (handle)
        handle->child.socket = -1;
    return handle;
}

void cubicle_free(struct cubicle *handle)
{
    if (!handle)
        return;
    end(handle);
    for (size_t i = 0; i < handle->option_count; i++) {
        explicit_bzero(handle->options[i], strlen(handle->options[i]));
        free(handle->options[i]);
    }
    free(handle->options);
    free(handle);
}

const char *cubicle_error(const struct cubicle *handle)
{
    return handle->error;
}

int cubicle_set(struct cubicle *handle, const char *name, const char *value)
{
    if (handle->state != IDLE)
        return fail(handle, CUBICLE_INVALID, "options must be set before the sandbox starts");
    if (!name || strchr(name, '='))
        return handle->unset = fail(handle, CUBICLE_INVALID, "that is not the name of an option");
    char **options = reallocarray(handle->options, handle->option_count + 1, sizeof(*options));
    if (options)
        handle->options = options;
    if (!options || asprintf(&options[handle->option_count], "%s=%s", name, value ?: "") < 0)
        return handle->unset = fail(handle, CUBICLE_FAILED, "out of memory");
    handle->option_count++;
    return 0;
}

void cubicle_on_notice(struct cubicle *handle, void (*notice)(const char *line, void *context),
                       void *context)
{
    handle->notice = notice;
    handle->context = context;
}

int cubicle_start(struct cubicle *handle)
{
    if (handle->unset)
        return fail(handle, handle->unset,
                    "an option could not be set, and might have been a limit");
    Cube__EmbeddedStart start = CUBE__EMBEDDED_START__INIT;
    start.options = handle->options;
    start.n_options = handle->option_count;
    Cube__EmbeddedRequest request = CUBE__EMBEDDED_REQUEST__INIT;
    request.action_case = CUBE__EMBEDDED_REQUEST__ACTION_START;
    request.start = &start;
    auto_reply Cube__EmbeddedReply *reply = NULL;
    int result = begin(handle, &request, &reply);
    if (!reply)
        return result;
    snprintf(handle->backend, sizeof(handle->backend), "%s", reply->backend);
    handle->state = STARTED;
    return 0;
}

const char *cubicle_backend(const struct cubicle *handle)
{
    return handle->backend;
}

int cubicle_stop(struct cubicle *handle)
{
    Cube__EmbeddedRequest request = CUBE__EMBEDDED_REQUEST__INIT;
    request.action_case = CUBE__EMBEDDED_REQUEST__ACTION_STOP;
    request.stop = true;
    int result = 0;
    /* The reply to a command that had just ended may come first. */
    if (handle->state != IDLE && (result = send_request(handle, &request)) == 0)
        while (handle->state != ENDED) {
            auto_reply Cube__EmbeddedReply *reply = NULL;
            result = await(handle, &reply);
        }
    end(handle);
    return result;
}

/* `sent` gets the descriptors to pass, and *null the one to close afterwards, or -1. */
static int choose_fds(struct cubicle *handle, const int fds[3], int sent[3], int *null)
{
    for (int i = 0; i < 3; i++) {
        sent[i] = fds ? fds[i] : i;
        if (sent[i] < 0 || fcntl(sent[i], F_GETFD) >= 0)
            continue;
        if (fds)
            return fail(handle, CUBICLE_INVALID, "descriptor %d is not open", sent[i]);
        sent[i] = -1;
    }
    for (int i = 0; i < 3; i++) {
        if (sent[i] < 0 && *null < 0 && (*null = open("/dev/null", O_RDWR | O_CLOEXEC)) < 0)
            return fail(handle, CUBICLE_FAILED, "open /dev/null: %m");
        sent[i] = sent[i] < 0 ? *null : sent[i];
    }
    return 0;
}

int cubicle_spawn(struct cubicle *handle, const char *const argv[], const int fds[3],
                  unsigned flags)
{
    if (!argv || !argv[0] || flags & ~(unsigned)CUBICLE_TERMINAL)
        return fail(handle, CUBICLE_INVALID, "there is no command, or an unknown flag");
    if (handle->state == RUNNING || handle->state == ENDED)
        return fail(handle, CUBICLE_INVALID,
                    handle->state == RUNNING ? "the last command has not been waited for"
                                             : "the sandbox has ended; stop it, and start again");
    Cube__EmbeddedRun run = CUBE__EMBEDDED_RUN__INIT;
    run.argv = (char **)argv;
    while (argv[run.n_argv])
        run.n_argv++;
    run.terminal = flags & CUBICLE_TERMINAL;
    Cube__EmbeddedRequest request = CUBE__EMBEDDED_REQUEST__INIT;
    request.action_case = CUBE__EMBEDDED_REQUEST__ACTION_RUN;
    request.run = &run;

    int sent[3], null = -1;
    int result = (handle->state == IDLE ? cubicle_start(handle) : 0)
                     ?: choose_fds(handle, fds, sent, &null) ?: send_request(handle, &request);
    if (result == 0 && !child_send_fds(&handle->child, sent) && errno != EPIPE) {
        result = fail(handle, CUBICLE_FAILED, "pass the descriptors to cube-box: %m");
        handle->state = ENDED;
    }
    if (null >= 0)
        close(null);
    if (result == 0)
        handle->state = RUNNING;
    return result;
}

int cubicle_wait(struct cubicle *handle)
{
    if (handle->state != RUNNING)
        return fail(handle, CUBICLE_INVALID, "no command is running");
    handle->state = STARTED;
    auto_reply Cube__EmbeddedReply *reply = NULL;
    int result = await(handle, &reply);
    return reply ? reply->status : result;
}

int cubicle_run(struct cubicle *handle, const char *const argv[], const int fds[3])
{
    return cubicle_spawn(handle, argv, fds, 0) ?: cubicle_wait(handle);
}

int cubicle_fd(const struct cubicle *handle)
{
    return handle->child.socket;
}

int cubicle_signal(const struct cubicle *handle, int signal)
{
    if (signal <= 0 || signal >= NSIG || handle->child.socket < 0)
        return CUBICLE_INVALID;
    Cube__EmbeddedRequest request = CUBE__EMBEDDED_REQUEST__INIT;
    request.action_case = CUBE__EMBEDDED_REQUEST__ACTION_SIGNAL;
    request.signal = (uint32_t)signal;
    int saved = errno;
    bool sent = child_send(&handle->child, &request);
    errno = saved;
    return sent ? 0 : CUBICLE_FAILED;
}

/* A request that has a helper to itself. */
static int ask(struct cubicle *handle, const Cube__EmbeddedRequest *request,
               void (*visit)(const struct cubicle_box *box, void *context), void *context)
{
    auto_reply Cube__EmbeddedReply *reply = NULL;
    int result = begin(handle, request, &reply);
    if (!reply)
        return result;
    end(handle);
    for (size_t i = 0; visit && i < reply->n_boxes; i++) {
        const Cube__EmbeddedBox *box = reply->boxes[i];
        visit(&(struct cubicle_box){box->name, box->source, box->backend, box->created_ms,
                                    box->running},
              context);
    }
    return 0;
}

int cubicle_box_list(struct cubicle *handle,
                     void (*visit)(const struct cubicle_box *box, void *context), void *context)
{
    Cube__EmbeddedRequest request = CUBE__EMBEDDED_REQUEST__INIT;
    request.action_case = CUBE__EMBEDDED_REQUEST__ACTION_LIST;
    request.list = true;
    return ask(handle, &request, visit, context);
}

int cubicle_box_copy(struct cubicle *handle, const char *from, const char *to)
{
    Cube__EmbeddedCopy copy = CUBE__EMBEDDED_COPY__INIT;
    copy.from = (char *)(from ?: "");
    copy.to = (char *)(to ?: "");
    Cube__EmbeddedRequest request = CUBE__EMBEDDED_REQUEST__INIT;
    request.action_case = CUBE__EMBEDDED_REQUEST__ACTION_COPY;
    request.copy = &copy;
    return ask(handle, &request, NULL, NULL);
}

int cubicle_box_remove(struct cubicle *handle, const char *name)
{
    Cube__EmbeddedRequest request = CUBE__EMBEDDED_REQUEST__INIT;
    request.action_case = CUBE__EMBEDDED_REQUEST__ACTION_REMOVE;
    request.remove = (char *)(name ?: "");
    return ask(handle, &request, NULL, NULL);
}

int cubicle_prune(struct cubicle *handle)
{
    Cube__EmbeddedRequest request = CUBE__EMBEDDED_REQUEST__INIT;
    request.action_case = CUBE__EMBEDDED_REQUEST__ACTION_PRUNE;
    request.prune = true;
    return ask(handle, &request, NULL, NULL);
}
