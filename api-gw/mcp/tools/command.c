#include "api-gw/frame/field.h"
#include "api-gw/mcp/parse.h"
#include "api-gw/mcp/tools/actions.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/http/envelope.h"

enum {
    EVENT_MAX = 4 << 20,
    /* Most of it is cut, but all of it costs the gateway time. */
    PRINTED_MAX = 64 << 20,
    BROWSE_SECONDS = 180,
};

struct command {
    struct http_client *client;
    json_int_t pid;
    json_t *end; /* envd's Ended */
    struct clip printed, errors;
    /* Optional: room for OUTPUT_IMAGE_MAX + 1 bytes, which gets the start of standard output. */
    char *image;
    size_t image_size;
};

static void command_free(struct command **command)
{
    http_client_free((*command)->client);
    json_decref((*command)->end);
    free((*command)->image);
    free(*command);
}

#define auto_command auto_cleanup(command_free)

static bool take_output(struct command *command, const json_t *output, struct error *err)
{
    bool is_error = json_object_get(output, "stderr");
    const char *text = json_get_text(output, is_error ? "stderr" : "stdout");
    size_t size;
    auto_free char *data = xmalloc(strlen(text) + 1);
    if (!base64_decode(data, &size, text, strlen(text)))
        return error_set(err, ERROR_INVALID, "the sandbox sent malformed output");
    clip_add(is_error ? &command->errors : &command->printed, data, size);
    if (command->image && !is_error) {
        size = MIN(size, OUTPUT_IMAGE_MAX + 1 - command->image_size);
        memcpy(command->image + command->image_size, data, size);
        command->image_size += size;
    }
    return command->printed.size + command->errors.size <= PRINTED_MAX ||
           error_set(err, ERROR_TOO_LARGE, "it was stopped after printing %d MiB: write to a file",
                     PRINTED_MAX >> 20);
}

static bool take_event(struct command *command, struct error *err)
{
    bool last;
    auto_free char *text = envelope_read(command->client, EVENT_MAX, &last, err);
    if (!text)
        return false;
    auto_json json_t *message = parse_bounded(text, 0, err);
    if (!message)
        return error_prefix(err, "read the sandbox's event");
    if (last)
        return error_set(err, ERROR_INVALID, "the command failed: %s",
                         json_get_text(json_object_get(message, "error"), "message"));
    const json_t *event = json_object_get(message, "event");
    if (!command->pid)
        command->pid = json_integer_value(json_object_get(json_object_get(event, "start"), "pid"));
    command->end = json_incref(json_object_get(event, "end"));
    return take_output(command, json_object_get(event, "data"), err);
}

/* Takes over `program`. Cannot be cancelled, or there would be a process of unknown pid. */
static bool start(struct call *call, struct command *command, json_t *program, struct error *err)
{
    auto_json json_t *message = json_pack("{so sb}", "process", program, "stdin", false);
    size_t size;
    auto_free char *envelope = envelope_pack(message, &size);
    struct port_request request = {.port = CALL_ENVD_PORT,
                                   .method = "POST",
                                   .target = "/process.Process/Start",
                                   .content_type = ENVELOPE_TYPE,
                                   .data = envelope,
                                   .size = size};
    command->client = call_port(call, &request, NULL, err);
    return command->client && take_event(command, err);
}

static bool follow(void *argument, struct error *err)
{
    struct command *command = argument;
    while (!command->end)
        if (!take_event(command, err))
            return false;
    return true;
}

static bool finish(struct call *call, struct command *command, int64_t seconds, struct error *err)
{
    if (call_follow(call, command->client, seconds, follow, command, err)) {
        call->output.failed = json_integer_value(json_object_get(command->end, "exitCode")) != 0;
        return true;
    }
    /* A command outlives its client unless it is told not to. */
    http_client_free(take_pointer(&command->client));
    struct error ignored;
    call_envd(call, "/process.Process/SendSignal",
              json_pack("{s{sI} ss}", "process", "pid", command->pid, "signal", "SIGNAL_SIGKILL"),
              NULL, &ignored);
    return false;
}

bool tool_run_command(struct call *call, struct error *err)
{
    auto_command struct command *command = xnew(struct command);
    json_t *program =
        json_pack("{ss s[sss] sO* sO*}", "cmd", "/bin/bash", "args", "-l", "-c",
                  call_text(call, "command"), "cwd", json_object_get(call->arguments, "cwd"),
                  "envs", json_object_get(call->arguments, "env"));
    if (!start(call, command, program, err))
        return false;
    if (field_bool(call->arguments, "background", false) && !call->cancelled) {
        output_object(&call->output, json_pack("{sI}", "pid", command->pid));
        return true;
    }
    int64_t seconds = field_int(call->arguments, "timeout_seconds", TOOL_RUN_SECONDS);
    bool ended = finish(call, command, seconds, err);
    output_clip(&call->output, "", &command->printed);
    output_clip(&call->output, "[stderr]\n", &command->errors);
    if (call->output.failed)
        output_text(&call->output, "[%.100s]", json_get_text(command->end, "status"));
    return ended;
}

bool tool_browse(struct call *call, const char *action, json_t *arguments, struct error *err)
{
    static const char launch[] =
        "command -v browse >/dev/null && exec browse \"$@\"; echo 'this sandbox has no browser: "
        "create one from the template browser or all-in-one' >&2; exit 1";
    json_t *words = json_pack("[ssss]", "-c", launch, "browse", action);
    if (json_array_size(arguments) > 0)
        json_array_append_new(words, json_string("--"));
    json_array_extend(words, arguments);
    json_decref(arguments);

    auto_command struct command *command = xnew(struct command);
    command->image = xmalloc(OUTPUT_IMAGE_MAX + 1);
    if (!start(call, command, json_pack("{ss so}", "cmd", "/bin/sh", "args", words), err) ||
        !finish(call, command, BROWSE_SECONDS * time_scale(), err))
        return false;
    if (output_image_type(command->image, command->image_size))
        output_image(&call->output, command->image, command->image_size);
    else
        output_clip(&call->output, "", call->output.failed ? &command->errors : &command->printed);
    return true;
}
