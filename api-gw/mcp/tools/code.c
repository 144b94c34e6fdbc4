#include <event2/buffer.h>

#include "api-gw/frame/field.h"
#include "api-gw/mcp/parse.h"
#include "api-gw/mcp/tools/actions.h"
#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/text.h"

enum {
    INTERPRETER_PORT = 49999,
    LINE_MAX_BYTES = 16 << 20,
    READ_SIZE = 64 << 10,
    IMAGES_MAX = 16,
};

struct cell {
    struct http_exchange *exchange;
    struct http_client *client;
    struct output *output;
    struct clip printed, errors, results, failure;
    size_t images;
    bool ended;
};

/* Tracebacks come in colour. */
static void add_plain(struct clip *clip, const char *text)
{
    for (const char *escape; (escape = strstr(text, "\x1b["));) {
        clip_add(clip, text, (size_t)(escape - text));
        text = escape + 2 + strspn(escape + 2, "0123456789;");
        text += *text == 'm';
    }
    clip_add_text(clip, text);
}

/* It may hold a NUL. */
static void add_text(struct clip *clip, const json_t *event)
{
    const json_t *text = json_object_get(event, "text");
    clip_add(clip, json_string_value(text), json_string_length(text));
}

static void take_result(struct cell *cell, const json_t *event)
{
    const char *image = json_get_text(event, *json_get_text(event, "png") ? "png" : "jpeg");
    if (!*image) {
        clip_add_text(&cell->results, cell->results.size ? "\n" : "");
        add_text(&cell->results, event);
    } else if (++cell->images <= IMAGES_MAX) {
        size_t size = 0;
        auto_free char *data = xmalloc(strlen(image));
        bool valid = base64_decode(data, &size, image, strcspn(image, "\n"));
        output_image(cell->output, data, valid ? size : 0);
    }
}

static void take_event(struct cell *cell, const json_t *event)
{
    const char *type = json_get_text(event, "type");
    if (text_equal(type, "stdout") || text_equal(type, "stderr")) {
        add_text(text_equal(type, "stdout") ? &cell->printed : &cell->errors, event);
    } else if (text_equal(type, "result")) {
        take_result(cell, event);
    } else if (text_equal(type, "error")) {
        auto_free char *text =
            xasprintf("%s: %s\n%s", json_get_text(event, "name"), json_get_text(event, "value"),
                      json_get_text(event, "traceback"));
        add_plain(&cell->failure, text);
    }
    cell->ended |= text_equal(type, "end_of_execution");
}

static void take_line(struct cell *cell, const char *line)
{
    struct error cause;
    auto_json json_t *event = parse_bounded(line, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &cause);
    if (event) {
        take_event(cell, event);
        return;
    }
    auto_free char *note = xasprintf("[an output is left out: %s]\n", cause.message);
    clip_add_text(&cell->errors, note);
}

static bool read_lines(struct cell *cell, struct evbuffer *pending, struct error *err)
{
    auto_free char *data = xmalloc(READ_SIZE);
    for (size_t reserved = 0; !cell->ended;) {
        ssize_t count = http_client_read(cell->client, data, READ_SIZE, err);
        if (count <= 0)
            return count == 0 && error_set(err, ERROR_UNAVAILABLE, "the interpreter broke off");
        evbuffer_add(pending, data, (size_t)count);
        if (evbuffer_get_length(pending) > LINE_MAX_BYTES)
            return error_set(err, ERROR_TOO_LARGE, "a result is over %d MiB", LINE_MAX_BYTES >> 20);
        size_t more = MAX(evbuffer_get_length(pending), reserved) - reserved;
        if (!http_reserve(cell->exchange, more, err))
            return false;
        reserved += more;
        if (!memchr(data, '\n', (size_t)count))
            continue;
        for (char *line; (line = evbuffer_readln(pending, NULL, EVBUFFER_EOL_LF)); free(line))
            take_line(cell, line);
    }
    return true;
}

static bool follow(void *cell, struct error *err)
{
    struct evbuffer *pending = evbuffer_new();
    if (!pending)
        abort();
    bool followed = read_lines(cell, pending, err);
    evbuffer_free(pending);
    return followed;
}

bool tool_run_code(struct call *call, struct error *err)
{
    auto_json json_t *body = json_pack("{ss sO*}", "code", call_text(call, "code"), "language",
                                       json_object_get(call->arguments, "language"));
    struct port_request request = {INTERPRETER_PORT, "POST", "/execute", .json = body};
    auto_http_client struct http_client *client = call_port(call, &request, NULL, err);
    if (!client && strstr(err->message, "not open"))
        return error_set(err, ERROR_INVALID,
                         "this sandbox has no interpreter: use run_command, or create one from the "
                         "template code-interpreter-v1 or all-in-one");
    if (!client)
        return false;

    auto_free struct cell *cell = xnew(struct cell);
    cell->exchange = call->exchange;
    cell->client = client;
    cell->output = &call->output;
    /* The interpreter interrupts a cell whose client has gone. */
    int64_t seconds = field_int(call->arguments, "timeout_seconds", TOOL_RUN_SECONDS);
    bool ended = call_follow(call, client, seconds, follow, cell, err);
    if (cell->images > IMAGES_MAX)
        output_text(cell->output, "[%zu more images are left out]", cell->images - IMAGES_MAX);
    output_clip(cell->output, "", &cell->printed);
    output_clip(cell->output, "[stderr]\n", &cell->errors);
    output_clip(cell->output, "", &cell->results);
    output_clip(cell->output, "", &cell->failure);
    cell->output->failed = cell->failure.size > 0;
    return ended;
}
