#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/template/word.h"
#include "cubectl/template/translation.h"

#define PLATFORM "linux/amd64"

json_t *translation_last(const json_t *array)
{
    return json_array_get(array, json_array_size(array) - 1);
}

static const char *look_up(const char *name, const void *globals)
{
    return json_string_value(json_object_get(globals, name));
}

char *translation_expand(const struct translation *state, const char *word, struct error *err)
{
    return word_expand(word, true, look_up, state->globals, err);
}

json_t *translation_find_from(const struct translation *state, const char *name)
{
    int64_t index;
    if (text_to_int(name, 0, INT32_MAX, &index))
        return json_array_get(state->froms, (size_t)index);
    for (size_t i = json_array_size(state->froms); *name && i-- > 0;)
        if (strcasecmp(json_get_text(json_array_get(state->froms, i), "name"), name) == 0)
            return json_array_get(state->froms, i);
    return NULL;
}

json_t *translation_exec_form(const char *text)
{
    auto_json json_t *array = json_loads(text, 0, NULL);
    bool all_strings = json_is_array(array);
    for (size_t i = 0; i < json_array_size(array); i++)
        all_strings &= json_is_string(json_array_get(array, i));
    return all_strings ? take_pointer(&array) : NULL;
}

char *translation_quote(const char *text)
{
    char *quoted = xmalloc(strlen(text) * 4 + 3), *end = stpcpy(quoted, "'");
    for (; *text; text++)
        end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
    stpcpy(end, "'");
    return quoted;
}

static void warn(const struct translation *state, const char *subject, const char *remark)
{
    auto_free char *message = xasprintf("%s %s", subject, remark);
    if (state->options->warn)
        state->options->warn(message);
}

static bool check_platform(const struct translation *state, struct error *err)
{
    const char *word = json_string_value(json_object_get(state->flags, "platform"));
    auto_free char *platform = translation_expand(state, word ? word : PLATFORM, err);
    return platform &&
           (text_after(platform, PLATFORM) ||
            error_set(err, ERROR_INVALID,
                      "wrong architecture: sandboxes run " PLATFORM ", not %.64s", platform));
}

static bool from(struct translation *state, struct error *err)
{
    const char *text = state->rest;
    auto_free char *word = instruction_next_word(&text);
    auto_free char *as = instruction_next_word(&text);
    auto_free char *name = instruction_next_word(&text);
    if (*text || (as && (strcasecmp(as, "as") != 0 || !name)))
        return error_set(err, ERROR_INVALID, "expected FROM IMAGE or FROM IMAGE AS NAME");
    auto_free char *image = translation_expand(state, word, err);
    if (!image || !check_platform(state, err))
        return false;
    if (!*image)
        return error_set(err, ERROR_INVALID, "%.64s is empty", word);

    json_t *parent = translation_find_from(state, image);
    json_t *stage = json_pack("{s[]}", "steps");
    if (parent)
        json_object_set(stage, "fromStage", json_object_get(parent, "number"));
    else if (!text_equal(image, "scratch"))
        json_object_set_new(stage, "fromImage", json_text(image));
    json_array_append_new(state->stages, stage);

    json_t *next = parent ? json_copy(parent) : json_pack("{s[ss]}", "shell", "/bin/sh", "-c");
    json_object_update_new(next,
                           json_pack("{so sI sb}", "name", json_text(name ? name : ""), "number",
                                     (json_int_t)json_array_size(state->stages), "own_cmd", 0));
    json_array_append_new(state->froms, next);
    return true;
}

static bool shell(struct translation *state, struct error *err)
{
    auto_json json_t *argv = translation_exec_form(state->rest);
    json_object_set(translation_last(state->froms), "shell", argv);
    return json_array_size(argv) > 0 ||
           error_set(err, ERROR_INVALID, "SHELL takes a JSON array of strings");
}

/* Either form of a command, as a line for a shell. */
static json_t *line_of(const char *text)
{
    auto_json json_t *argv = translation_exec_form(text);
    auto_free char *line = xstrdup(argv ? "" : text);
    for (size_t i = 0; i < json_array_size(argv); i++) {
        auto_free char *word = translation_quote(json_string_value(json_array_get(argv, i)));
        auto_free char *before = line;
        line = xasprintf("%s%s%s", before, i ? " " : "", word);
    }
    return json_text(line);
}

static bool command(struct translation *state, struct error *err)
{
    (void)err;
    json_t *present = translation_last(state->froms);
    bool is_cmd = text_equal(state->instruction->name, "CMD");
    json_object_set_new(present, is_cmd ? "cmd" : "entrypoint", json_text(state->rest));
    if (is_cmd)
        json_object_set(present, "own_cmd", json_true());
    else if (!json_is_true(json_object_get(present, "own_cmd")))
        json_object_del(present, "cmd");
    return true;
}

static bool health_check(struct translation *state, struct error *err)
{
    const char *text = state->rest;
    auto_free char *kind = instruction_next_word(&text);
    if (strcasecmp(kind, *text ? "CMD" : "NONE") != 0)
        return error_set(err, ERROR_INVALID,
                         "expected HEALTHCHECK CMD COMMAND or HEALTHCHECK NONE");
    if (json_object_size(state->flags) > 0)
        warn(state, "HEALTHCHECK",
             "runs only until it first succeeds, so its options have no effect");
    json_object_set_new(translation_last(state->froms), "ready", line_of(text));
    return true;
}

static bool describe(struct translation *state, struct error *err)
{
    (void)state, (void)err;
    return true;
}

static bool pass_over(struct translation *state, struct error *err)
{
    (void)err;
    warn(state, state->instruction->name, "has no effect on a sandbox");
    return true;
}

static const struct rule {
    const char *name;
    bool (*translate)(struct translation *state, struct error *err);
    /* The options that it takes, each between spaces. NULL if its text may start with dashes. */
    const char *flags;
} rules[] = {
    {"FROM", from, " platform "},
    {"RUN", step_from_run, ""},
    {"COPY", step_from_copy, " from chown chmod link "},
    {"ADD", step_from_copy, " chown chmod link "},
    {"ENV", step_from_env, ""},
    {"ARG", step_from_arg, ""},
    {"WORKDIR", step_from_word, ""},
    {"USER", step_from_word, ""},
    {"SHELL", shell, ""},
    {"CMD", command, NULL},
    {"ENTRYPOINT", command, NULL},
    {"HEALTHCHECK", health_check, " interval timeout start-period start-interval retries "},
    {"LABEL", describe, NULL},
    {"MAINTAINER", describe, NULL},
    {"EXPOSE", describe, NULL},
    {"VOLUME", pass_over, NULL},
    {"STOPSIGNAL", pass_over, NULL},
};

static bool read_flags(struct translation *state, const struct rule *rule, struct error *err)
{
    json_object_clear(state->flags);
    while (rule->flags && text_after(state->rest, "--")) {
        auto_free char *word = instruction_next_word(&state->rest);
        char *value = word + 2;
        const char *name = strsep(&value, "=");
        auto_free char *spaced = xasprintf(" %s ", name);
        if (!strstr(rule->flags, spaced))
            return error_set(err, ERROR_INVALID, "%s --%.32s is not supported", rule->name, name);
        json_object_set_new(state->flags, name, json_text(value ? value : ""));
    }
    return *state->rest || error_set(err, ERROR_INVALID, "%s needs an argument", rule->name);
}

static bool translate(struct translation *state, const struct instruction *instruction,
                      struct error *err)
{
    const struct rule *rule = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
        if (text_equal(rules[i].name, instruction->name))
            rule = &rules[i];
    if (!rule)
        return error_set(err, ERROR_INVALID, "the instruction %.32s is not supported",
                         instruction->name);
    if (json_array_size(state->froms) == 0 && rule->translate != from &&
        rule->translate != step_from_arg)
        return error_set(err, ERROR_INVALID, "%s comes before any FROM", rule->name);
    state->instruction = instruction;
    state->rest = instruction->rest;
    return read_flags(state, rule, err) && rule->translate(state, err);
}

static bool at_target(const struct translation *state)
{
    const char *target = state->options->target;
    return target && strcasecmp(json_get_text(translation_last(state->froms), "name"), target) == 0;
}

static bool translate_all(struct translation *state, struct instruction_reader *reader,
                          struct error *err)
{
    for (;;) {
        auto_cleanup(instruction_clear) struct instruction instruction;
        bool read = instruction_read(reader, &instruction, err);
        if (read &&
            (!instruction.name || (text_equal(instruction.name, "FROM") && at_target(state))))
            break;
        if (!read || !translate(state, &instruction, err))
            return error_prefix(err, "line %u", instruction.line);
    }
    if (json_array_size(state->froms) == 0)
        return error_set(err, ERROR_INVALID, "it has no FROM");
    return !state->options->target || at_target(state) ||
           error_set(err, ERROR_INVALID, "it has no stage named '%s'", state->options->target);
}

/* As in Docker, CMD gives its arguments to an ENTRYPOINT, unless that is a line for a shell. */
static json_t *start_command(const json_t *from)
{
    const char *entrypoint = json_get_text(from, "entrypoint"), *cmd = json_get_text(from, "cmd");
    auto_json json_t *argv = translation_exec_form(entrypoint);
    if (json_array_size(argv) == 0)
        return line_of(argv || !*entrypoint ? cmd : entrypoint);
    auto_json json_t *more = translation_exec_form(cmd);
    if (!more && *cmd) {
        more = json_copy(json_object_get(from, "shell"));
        json_array_append_new(more, json_text(cmd));
    }
    json_array_extend(argv, more);
    auto_free char *text = json_dumps(argv, 0);
    return line_of(text);
}

json_t *dockerfile_translate(const char *text, size_t size,
                             const struct dockerfile_options *options, struct error *err)
{
    auto_json json_t *stages = json_array();
    auto_json json_t *froms = json_array();
    auto_json json_t *declared = json_object();
    auto_json json_t *flags = json_object();
    auto_json json_t *globals = json_pack(
        "{ss ss ss ss ss ss}", "TARGETPLATFORM", PLATFORM, "TARGETOS", "linux", "TARGETARCH",
        "amd64", "BUILDPLATFORM", PLATFORM, "BUILDOS", "linux", "BUILDARCH", "amd64");
    struct translation state = {options, stages, froms, globals, declared, .flags = flags};
    auto_cleanup(instruction_close) struct instruction_reader reader;
    if (!instruction_open(&reader, text, size, err) || !translate_all(&state, &reader, err))
        return NULL;

    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)options->arguments, name, value)
        if (!json_object_get(declared, name))
            warn(&state, name, "is given, but no ARG declares it");
    const json_t *last = translation_last(froms);
    return json_pack("{sO so ss}", "stages", stages, "startCmd", start_command(last), "readyCmd",
                     json_get_text(last, "ready"));
}
