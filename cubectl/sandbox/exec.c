#include "cubectl/sandbox/exec.h"

#include <arpa/inet.h>

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "cubectl/frame/client.h"

#define EVENT_MAX (16 * MIB)

enum {
    ENVD_PORT = 49983,
    ENVELOPE_HEADER_SIZE = 5,
    END_OF_STREAM = 2,
    /* The least that connecting takes; it never shortens a sandbox's life. */
    CONNECT_SECONDS = 60,
};

struct session {
    const json_t *sandbox;
    const char *user;
    char *pending;
    size_t pending_size;
    json_int_t pid;
    int exit_status;
    bool ended;
};

static volatile sig_atomic_t interrupt;

static void on_signal(int number)
{
    interrupt = number;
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

static bool take_message(struct session *session, int flags, const json_t *message,
                         struct error *err)
{
    const json_t *failure = json_object_get(message, "error");
    const json_t *event = json_object_get(message, "event");
    const json_t *start = json_object_get(event, "start"), *end = json_object_get(event, "end");
    if (flags & END_OF_STREAM)
        return !failure || error_set(err, ERROR_INTERNAL, "%s", json_get_text(failure, "message"));
    if (start)
        session->pid = json_integer_value(json_object_get(start, "pid"));
    if (end) {
        session->ended = true;
        session->exit_status = (int)(json_integer_value(json_object_get(end, "exitCode")) & 0xff);
    }
    const json_t *data = json_object_get(event, "data");
    return copy_output(data, "stdout", STDOUT_FILENO, err) &&
           copy_output(data, "stderr", STDERR_FILENO, err);
}

static bool take_envelopes(const char *data, size_t size, void *context, struct error *err)
{
    struct session *session = context;
    session->pending = xreallocarray(session->pending, session->pending_size + size, 1);
    memcpy(session->pending + session->pending_size, data, size);
    session->pending_size += size;
    while (session->pending_size >= ENVELOPE_HEADER_SIZE) {
        uint32_t length;
        memcpy(&length, session->pending + 1, sizeof(length));
        length = ntohl(length);
        if (length > EVENT_MAX)
            return error_set(err, ERROR_TOO_LARGE, "the sandbox sent an event of %u bytes", length);
        size_t whole = ENVELOPE_HEADER_SIZE + length;
        if (session->pending_size < whole)
            break;
        auto_json json_t *message =
            json_loadb(session->pending + ENVELOPE_HEADER_SIZE, length, 0, NULL);
        if (!take_message(session, session->pending[0], message, err))
            return false;
        session->pending_size -= whole;
        memmove(session->pending, session->pending + whole, session->pending_size);
    }
    return true;
}

static char *authorization(const char *user)
{
    auto_free char *login = xasprintf("%s:", user);
    auto_free char *encoded = xmalloc(BASE64_SIZE(strlen(login)));
    base64_encode(encoded, login, strlen(login));
    return xasprintf("Authorization: Basic %s", encoded);
}

static bool call_envd(const struct session *session, const char *method,
                      struct client_request request, struct error *err)
{
    const json_t *sandbox = session->sandbox;
    auto_free char *origin = client_sandbox_url(sandbox, ENVD_PORT);
    auto_free char *url = xasprintf("%s/process.Process/%s", origin, method);
    auto_free char *id = xasprintf("E2b-Sandbox-Id: %s", json_get_text(sandbox, "sandboxID"));
    auto_free char *port = xasprintf("E2b-Sandbox-Port: %d", ENVD_PORT);
    auto_free char *token =
        xasprintf("X-Access-Token: %s", json_get_text(sandbox, "envdAccessToken"));
    auto_free char *user = session->user ? authorization(session->user) : NULL;
    const char *stream_type = request.json ? NULL : "Content-Type: application/connect+json";
    const char *headers[] = {id, port, token, stream_type, user, NULL};
    request.method = "POST";
    request.url = url;
    request.headers = headers;
    return client_send(&request, NULL, err);
}

static bool start(struct session *session, json_t *process, struct error *err)
{
    auto_json json_t *message = json_pack("{sO sb}", "process", process, "stdin", false);
    size_t size = json_dumpb(message, NULL, 0, JSON_COMPACT);
    auto_free char *envelope = xcalloc(ENVELOPE_HEADER_SIZE + size, 1);
    uint32_t length = htonl((uint32_t)size);
    json_dumpb(message, mempcpy(envelope + 1, &length, sizeof(length)), size, JSON_COMPACT);
    struct client_request request = {.data = envelope,
                                     .size = ENVELOPE_HEADER_SIZE + size,
                                     .receive = take_envelopes,
                                     .context = session,
                                     .interrupt = &interrupt};
    bool streamed = call_envd(session, "Start", request, err);
    free(session->pending);
    return streamed && (session->ended ||
                        error_set(err, ERROR_UNAVAILABLE, "the sandbox ended before the command"));
}

bool exec_in_sandbox(const char *id, json_t *process, const char *user, int *exit_status,
                     struct error *err)
{
    auto_json json_t *sandbox = NULL;
    auto_json json_t *connection = json_pack("{si}", "timeout", CONNECT_SECONDS);
    auto_free char *path = client_path("/v2/sandboxes/%s/connect", id);
    if (!client_call("POST", path, connection, &sandbox, err))
        return false;

    struct session session = {.sandbox = sandbox, .user = user};
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);
    bool finished = start(&session, process, err);
    *exit_status = finished ? session.exit_status : 128 + interrupt;
    if (finished || !interrupt || !session.pid)
        return finished;
    /* A command outlives its client unless it is told not to. */
    auto_json json_t *order =
        json_pack("{s{sI} ss}", "process", "pid", session.pid, "signal", "SIGNAL_SIGKILL");
    return call_envd(&session, "SendSignal", (struct client_request){.json = order}, err);
}
