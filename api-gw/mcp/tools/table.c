#include "api-gw/mcp/tools/table.h"

#include "api-gw/frame/field.h"
#include "api-gw/mcp/tools/actions.h"
#include "common/base/text.h"

enum {
    PARAMETERS_MAX = 8,
    NAME_LIMIT = 400,
    PATH_LIMIT = 4096,
    ARGUMENT_LIMIT = 100 << 10, /* Linux takes 128 KiB in one argument */
    CONTENT_LIMIT = 4 << 20,
    VARIABLES_LIMIT = 1000,
    RUN_SECONDS_LIMIT = 3600,
    LIFE_SECONDS_LIMIT = 365 * 24 * 3600,
};

enum effect {
    READS,
    ADDS,
    CHANGES, /* it may destroy something */
};

struct parameter {
    struct field field;
    const char *description;
};

struct tool {
    const char *name, *description;
    enum effect effect;
    /* NULL for a tool named browser_ACTION, whose arguments are those of `browse ACTION`. */
    tool_action *act;
    struct parameter parameters[PARAMETERS_MAX];
};

/* clang-format off */
#define TEXT(name, limit, help) {{name, FIELD_TEXT, 1, limit, true}, help}
#define TEXT_OR_EMPTY(name, limit, help) {{name, FIELD_TEXT, 0, limit, true}, help}
#define OPTIONAL_TEXT(name, limit, help) {{name, FIELD_TEXT, 1, limit, false}, help}
#define OPTIONAL_INT(name, min, max, help) {{name, FIELD_INT, min, max, false}, help}
#define FLAG(name, help) {{name, .type = FIELD_BOOL}, help}

#define SANDBOX TEXT("sandbox_id", NAME_LIMIT, "From create_sandbox, fork_sandbox or list_sandboxes.")
#define PATH TEXT("path", PATH_LIMIT, "Absolute, or from the sandbox's working folder.")
#define ENV {{"env", FIELD_TEXT_MAP, 0, VARIABLES_LIMIT, false}, "Environment variables."}
#define LIFE OPTIONAL_INT("timeout_seconds", 1, LIFE_SECONDS_LIMIT, "Its life from now. Default 600.")
#define TIMEOUT OPTIONAL_INT("timeout_seconds", 1, RUN_SECONDS_LIMIT, "Then it is stopped. Default 60.")
#define SELECTOR TEXT("selector", PATH_LIMIT, "A Playwright selector of one element, such as " \
    "role=button[name=\"Save\"], text=Next or CSS.")

static const struct tool tools[] = {
    {"create_sandbox", "Start an isolated Linux machine, and get its sandbox_id.", ADDS, tool_create, {
        OPTIONAL_TEXT("template", NAME_LIMIT,
            "base (the default; Python, Node.js, git), code-interpreter-v1 (for run_code), browser "
            "(for browser_*), desktop, vscode, all-in-one (all of those), a team's own template, or "
            "a checkpoint_id."),
        LIFE, ENV, FLAG("allow_internet", "Default true.")}},
    {"list_sandboxes", "List the team's running and paused sandboxes.", READS,
        .act = tool_list},
    {"set_timeout", "Change when a sandbox ends.", CHANGES, tool_set_timeout, {SANDBOX, LIFE}},
    {"run_command", "Run a shell command with bash, and get its output. A status other than 0 is an "
        "error. Start servers with background.", CHANGES, tool_run_command, {
        SANDBOX, TEXT("command", ARGUMENT_LIMIT, "The command line."),
        OPTIONAL_TEXT("cwd", PATH_LIMIT, "Where to run it."), ENV,
        OPTIONAL_TEXT("user", NAME_LIMIT, "Whom to run it as, such as root."), TIMEOUT,
        FLAG("background", "Return its pid at once. Its output is dropped: redirect it to a file.")}},
    {"run_code", "Run a notebook cell, and get its output, value and charts. Variables last between "
        "calls. Needs the template code-interpreter-v1 or all-in-one.", CHANGES, tool_run_code, {
        SANDBOX, TEXT("code", CONTENT_LIMIT, "The cell."),
        OPTIONAL_TEXT("language", NAME_LIMIT, "python (the default), javascript, typescript or bash."),
        TIMEOUT}},
    {"read_file", "Read a text file, or look at a PNG, JPEG, GIF or WebP image.", READS,
        tool_read_file, {SANDBOX, PATH, OPTIONAL_INT("offset", 0, 1LL << 50, "The byte to start at.")}},
    {"write_file", "Make or replace a file, and the folders above it.", CHANGES, tool_write_file, {
        SANDBOX, PATH, TEXT_OR_EMPTY("content", CONTENT_LIMIT, "What it is to hold."),
        FLAG("base64", "The content is base64, as for binary data.")}},
    {"list_files", "List a folder: permissions, owner, size and path.", READS, tool_list_files, {
        SANDBOX, PATH, OPTIONAL_INT("depth", 1, 16, "How many levels. Default 1.")}},
    {"expose_port", "Get the URL at which an HTTP server in the sandbox is reached from outside.",
        ADDS, tool_expose, {
        SANDBOX, {{"port", FIELD_INT, 1, UINT16_MAX, true}, "The port that the server listens on."},
        FLAG("with_token", "Put the sandbox's token in the URL, which then gives full control of it. "
            "Only for the editor (13337), the desktop (6901) and the browser's DevTools (9222).")}},
    {"checkpoint_sandbox", "Save the sandbox's state, to roll back to or to create others from. It "
        "goes on running.", ADDS, tool_checkpoint, {
        SANDBOX, OPTIONAL_TEXT("name", NAME_LIMIT, "A name to use in place of its id.")}},
    {"rollback_sandbox", "Return the sandbox to a checkpoint. What has changed since is lost.",
        CHANGES, tool_rollback, {
        SANDBOX, OPTIONAL_TEXT("checkpoint_id", NAME_LIMIT, "Default: the one last made or used.")}},
    {"fork_sandbox", "Make independent copies of a sandbox as it is now.", ADDS, tool_fork, {
        SANDBOX, OPTIONAL_INT("count", 1, 100, "Default 1."), LIFE}},
    {"kill_sandbox", "End a sandbox and delete its files.", CHANGES, tool_kill, {SANDBOX}},

    {"browser_navigate", "Open a URL in the sandbox's Chromium, and read the page. The browser tools "
        "need the template browser or all-in-one.", CHANGES, NULL, {
        SANDBOX, TEXT("url", ARGUMENT_LIMIT, "With its scheme. localhost is the sandbox.")}},
    {"browser_read", "Get the page's URL, title and accessibility tree.", READS, NULL, {SANDBOX}},
    {"browser_click", "Click on an element, and read the page.", CHANGES, NULL, {SANDBOX, SELECTOR}},
    {"browser_fill", "Replace the text of a field or choose an option of a list, and read the page.",
        CHANGES, NULL, {SANDBOX, SELECTOR, TEXT_OR_EMPTY("text", ARGUMENT_LIMIT, "The new value.")}},
    {"browser_press", "Press a key, and read the page.", CHANGES, NULL, {
        SANDBOX, TEXT("key", NAME_LIMIT, "Such as Enter, Tab, PageDown or Control+a.")}},
    {"browser_evaluate", "Evaluate JavaScript in the page, and get its value as JSON.", CHANGES, NULL,
        {SANDBOX, TEXT("expression", ARGUMENT_LIMIT, "A promise is waited for.")}},
    {"browser_screenshot", "Look at the page.", READS, NULL, {SANDBOX}},
};
/* clang-format on */

static json_t *schema_of(const struct field *field)
{
    json_int_t min = field->min, max = field->max;
    switch (field->type) {
    case FIELD_INT:
        return json_pack("{ss sI sI}", "type", "integer", "minimum", min, "maximum", max);
    case FIELD_BOOL:
        return json_pack("{ss}", "type", "boolean");
    case FIELD_TEXT_MAP:
        return json_pack("{ss s{ss}}", "type", "object", "additionalProperties", "type", "string");
    default:
        return json_pack("{ss}", "type", "string");
    }
}

static json_t *describe(const struct tool *tool)
{
    json_t *properties = json_object(), *required = json_array();
    for (const struct parameter *each = tool->parameters; each->field.name; each++) {
        json_t *schema = schema_of(&each->field);
        json_object_set_new(schema, "description", json_string(each->description));
        json_object_set_new(properties, each->field.name, schema);
        if (each->field.required)
            json_array_append_new(required, json_string(each->field.name));
    }
    return json_pack("{ss ss s{ss so so sb} s{sb sb}}", "name", tool->name, "description",
                     tool->description, "inputSchema", "type", "object", "properties", properties,
                     "required", required, "additionalProperties", false, "annotations",
                     "readOnlyHint", tool->effect == READS, "destructiveHint",
                     tool->effect == CHANGES);
}

json_t *tools_describe(void)
{
    json_t *list = json_array();
    for (size_t i = 0; i < ARRAY_SIZE(tools); i++)
        json_array_append_new(list, describe(&tools[i]));
    return list;
}

const struct tool *tools_find(const char *name, json_t *arguments, struct error *err)
{
    for (const struct tool *tool = tools; tool < tools + ARRAY_SIZE(tools); tool++) {
        if (!text_equal(tool->name, name))
            continue;
        struct field fields[PARAMETERS_MAX];
        size_t count = 0;
        for (const struct parameter *each = tool->parameters; each->field.name; each++)
            fields[count++] = each->field;
        return fields_check(arguments, "arguments", fields, count, err) ? tool : NULL;
    }
    error_format(err, ERROR_INVALID, "there is no tool '%.100s'", name);
    return NULL;
}

static bool browse(const struct tool *tool, struct call *call, struct error *err)
{
    json_t *arguments = json_array();
    for (const struct parameter *each = tool->parameters; each->field.name; each++)
        if (!text_equal(each->field.name, "sandbox_id"))
            json_array_append(arguments, json_object_get(call->arguments, each->field.name));
    return tool_browse(call, text_after(tool->name, "browser_"), arguments, err);
}

json_t *tools_run(const struct tool *tool, struct call *call)
{
    struct error err = {0};
    if (!(tool->act ? tool->act(call, &err) : browse(tool, call, &err))) {
        call->output.failed = true;
        output_text(&call->output, "Error: %s", err.message);
    }
    return output_finish(&call->output);
}
