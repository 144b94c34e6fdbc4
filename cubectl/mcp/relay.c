#include "cubectl/mcp/relay.h"

#include <sys/mman.h>

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "cubectl/frame/client.h"

enum {
    ANSWER_MAX = 64 << 20,
    HEADER_VALUE_MAX = 200,
    RPC_INTERNAL_ERROR = -32603,
};

struct relay {
    const json_t *message;
    const volatile sig_atomic_t *cancelled;
    char *pending;
    size_t size;
    bool answered;
};

static int turn = -1;

bool relay_prepare(struct error *err)
{
    turn = memfd_create("turn", MFD_CLOEXEC);
    return turn >= 0 || error_from_errno(err, "make a lock");
}

static void write_line(const json_t *message)
{
    auto_free char *json = json_dumps(message, JSON_COMPACT);
    auto_free char *line = xasprintf("%s\n", json);
    while (lockf(turn, F_LOCK, 0) < 0 && errno == EINTR)
        continue;
    if (!file_write_all(STDOUT_FILENO, line, strlen(line)) || lockf(turn, F_ULOCK, 0) < 0)
        _exit(1);
}

void relay_refuse(const json_t *message, int code, const char *cause)
{
    auto_json json_t *response =
        json_pack("{ss sO? s{si so}}", "jsonrpc", "2.0", "id", json_object_get(message, "id"),
                  "error", "code", code, "message", json_text(cause));
    write_line(response);
}

/* A line of an event stream, a whole JSON reply, or the gateway's own refusal. */
static void take_line(struct relay *relay, const char *line)
{
    const char *data = text_after(line, "data: ");
    auto_json json_t *answer = json_loads(data ? data : line, 0, NULL);
    if (!answer || *relay->cancelled)
        return;
    if (json_is_array(answer) || json_object_get(answer, "jsonrpc"))
        write_line(answer);
    else
        relay_refuse(relay->message, (int)json_integer_value(json_object_get(answer, "code")),
                     json_get_text(answer, "message"));
    relay->answered |= !json_object_get(answer, "method");
}

static bool take_data(const char *data, size_t size, void *context, struct error *err)
{
    struct relay *relay = context;
    while (size > 0) {
        const char *end = memchr(data, '\n', size);
        size_t length = end ? (size_t)(end + 1 - data) : size;
        if (relay->size + length > ANSWER_MAX)
            return error_set(err, ERROR_TOO_LARGE, "the gateway's answer is too large");
        relay->pending = xreallocarray(relay->pending, relay->size + length + 1, 1);
        *(char *)mempcpy(relay->pending + relay->size, data, length) = '\0';
        relay->size += length;
        if (end) {
            take_line(relay, relay->pending);
            relay->size = 0;
        }
        data += length, size -= length;
    }
    return true;
}

/* The stateless revision repeats parts of the body in headers, in base64 unless they are plain. */
static char *header_line(const char *name, const char *value)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/_-.";
    size_t length = MIN(strlen(value), (size_t)HEADER_VALUE_MAX);
    if (strspn(value, plain) >= length)
        return xasprintf("%s: %.*s", name, (int)length, value);
    char encoded[BASE64_SIZE(HEADER_VALUE_MAX)];
    base64_encode(encoded, value, length);
    return xasprintf("%s: =?base64?%s?=", name, encoded);
}

void relay_message(const char *text, size_t size, const json_t *message,
                   const volatile sig_atomic_t *cancelled)
{
    const json_t *params = json_object_get(message, "params");
    const char *stated =
        json_get_text(json_object_get(params, "_meta"), "io.modelcontextprotocol/protocolVersion");
    auto_free char *version = *stated ? header_line("MCP-Protocol-Version", stated) : NULL;
    auto_free char *method = header_line("Mcp-Method", json_get_text(message, "method"));
    auto_free char *name = header_line("Mcp-Name", json_get_text(params, "name"));
    const char *headers[] = {"Content-Type: application/json",
                             "Accept: application/json, text/event-stream",
                             version, /* without which the list ends here */
                             method,
                             name,
                             NULL};
    struct relay relay = {.message = message, .cancelled = cancelled};
    struct client_request request = {.method = "POST",
                                     .url = "/mcp",
                                     .headers = headers,
                                     .data = text,
                                     .size = size,
                                     .receive = take_data,
                                     .receive_refusals = true,
                                     .context = &relay,
                                     .interrupt = cancelled};
    struct error err = {0};
    bool sent = client_send(&request, NULL, &err);
    if (relay.size > 0)
        take_line(&relay, relay.pending);
    free(relay.pending);
    if (!relay.answered && !*cancelled && (!sent || !json_is_array(message)))
        relay_refuse(message, RPC_INTERNAL_ERROR,
                     sent ? "the gateway gave no answer" : err.message);
}
