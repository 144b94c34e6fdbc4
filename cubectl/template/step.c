#include "common/base/alloc.h"
#include "common/base/text.h"
#include "cubectl/template/translation.h"

enum {
    TITLE_MAX = 120
};

/* Takes `args`. */
static json_t *add_step(struct translation *state, const char *type, json_t *args)
{
    auto_free char *title =
        xasprintf("%s %.*s", state->instruction->name, TITLE_MAX, state->instruction->rest);
    json_t *step = json_pack("{ss so so}", "type", type, "args", args, "title", json_text(title));
    json_array_append_new(json_object_get(translation_last(state->stages), "steps"), step);
    return step;
}

static json_t *words_of(const char *text)
{
    json_t *words = json_array();
    for (char *word; (word = instruction_next_word(&text)); free(word))
        json_array_append_new(words, json_text(word));
    return words;
}

/* The line for the shell, with its here-documents put back under it. */
static char *script_of(const struct translation *state)
{
    const struct instruction *instruction = state->instruction;
    const struct here_document *documents = instruction->documents;
    auto_json json_t *words = words_of(state->rest);
    if (instruction->document_count == 1 && json_array_size(words) == 1) {
        const char *interpreter = text_after(documents->body, "#!");
        if (!interpreter)
            return xstrdup(documents->body);
        return xasprintf("%.*s /dev/fd/3 3<<'%s'\n%s%s\n", (int)strcspn(interpreter, "\n"),
                         interpreter, documents->name, documents->body, documents->name);
    }
    char *script = xstrdup(state->rest);
    for (size_t i = 0; i < instruction->document_count; i++) {
        auto_free char *before = script;
        script = xasprintf("%s\n%s%s", before, documents[i].body, documents[i].name);
    }
    return script;
}

bool step_from_run(struct translation *state, struct error *err)
{
    json_t *argv = translation_exec_form(state->rest);
    if (!argv) {
        auto_free char *script = script_of(state);
        argv = json_copy(json_object_get(translation_last(state->froms), "shell"));
        json_array_append_new(argv, json_text(script));
    }
    add_step(state, "EXEC", argv);
    return json_array_size(argv) > 0 || error_set(err, ERROR_INVALID, "RUN has no command");
}

/* The number of the stage that --from names. An image gets a stage of its own. */
static json_int_t stage_to_copy(struct translation *state, const char *word, struct error *err)
{
    auto_free char *name = translation_expand(state, word, err);
    if (!name)
        return 0;
    json_t *from = translation_find_from(state, name), *present = translation_last(state->froms);
    if (from == present || (!from && !name[strspn(name, "0123456789")]))
        return error_set(err, ERROR_INVALID, "--from=%.64s is not an earlier stage", name);
    if (from)
        return json_integer_value(json_object_get(from, "number"));
    size_t count = json_array_size(state->stages);
    json_array_insert_new(state->stages, count - 1,
                          json_pack("{so}", "fromImage", json_text(name)));
    json_object_set_new(present, "number", json_integer((json_int_t)count + 1));
    return (json_int_t)count;
}

static json_t *content_of(const struct here_document *document)
{
    auto_free char *text = xmalloc(strlen(document->body) * 2 + 1);
    char *end = text;
    for (const char *at = document->body; *at; *end++ = *at++)
        if (*at == '$' && document->literal)
            *end++ = '\\';
    *end = '\0';
    return json_text(text);
}

static json_t *add_copy(struct translation *state, const char *type, json_t *args)
{
    json_t *step = add_step(state, type, args);
    json_object_set(step, "user", json_object_get(state->flags, "chown"));
    json_object_set(step, "mode", json_object_get(state->flags, "chmod"));
    return step;
}

bool step_from_copy(struct translation *state, struct error *err)
{
    const struct instruction *instruction = state->instruction;
    auto_json json_t *words = translation_exec_form(state->rest);
    words = words ? words : words_of(state->rest);
    if (json_array_size(words) < 2)
        return error_set(err, ERROR_INVALID, "%s needs a source and a destination",
                         instruction->name);

    json_t *target = translation_last(words);
    auto_json json_t *args = json_array();
    for (size_t i = 0, documents = 0; i + 1 < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        if (text_after(word, "<<") && documents < instruction->document_count) {
            const struct here_document *document = &instruction->documents[documents++];
            add_copy(state, "WRITE",
                     json_pack("[o o O]", json_text(document->name), content_of(document), target));
        } else if (strstr(word, "://") || text_after(word, "git@")) {
            return error_set(err, ERROR_INVALID,
                             "%s from a URL is not supported; fetch it in a RUN",
                             instruction->name);
        } else {
            json_array_append(args, json_array_get(words, i));
        }
    }
    if (json_array_size(args) == 0)
        return true;
    json_array_append(args, target);

    const char *from = json_string_value(json_object_get(state->flags, "from"));
    json_int_t number = from ? stage_to_copy(state, from, err) : 0;
    json_t *step = add_copy(state, instruction->name, json_incref(args));
    if (number)
        json_object_set_new(step, "fromStage", json_integer(number));
    return !from || number;
}

bool step_from_env(struct translation *state, struct error *err)
{
    json_t *args = json_array();
    add_step(state, "ENV", args);
    for (const char *text = state->rest; *text;) {
        auto_free char *word = instruction_next_word(&text);
        char *equals = strchr(word, '=');
        /* The older form: one name, and the rest of the line. */
        bool spaced = !equals && *text && json_array_size(args) == 0;
        if (!spaced && (!equals || equals == word))
            return error_set(err, ERROR_INVALID, "'%.64s' is not NAME=VALUE", word);
        if (equals)
            *equals = '\0';
        auto_free char *name = translation_expand(state, word, err);
        if (!name)
            return false;
        json_array_append_new(args, json_text(name));
        json_array_append_new(args, json_text(spaced ? text : equals + 1));
        if (spaced)
            break;
    }
    return true;
}

static bool declare(struct translation *state, const char *name, const char *fallback,
                    struct error *err)
{
    json_object_set(state->declared, name, json_true());
    const char *given = json_string_value(json_object_get(state->options->arguments, name));
    if (json_array_size(state->froms) == 0) {
        if (!given && !fallback)
            return true;
        auto_free char *value = given ? xstrdup(given) : translation_expand(state, fallback, err);
        if (value)
            json_object_set_new(state->globals, name, json_text(value));
        return value;
    }
    if (!given && !fallback)
        given = json_string_value(json_object_get(state->globals, name));
    if (given || fallback) {
        auto_free char *word = given ? translation_quote(given) : xstrdup(fallback);
        add_step(state, "ARG", json_pack("[o o]", json_text(name), json_text(word)));
    }
    return true;
}

bool step_from_arg(struct translation *state, struct error *err)
{
    for (const char *text = state->rest; *text;) {
        auto_free char *word = instruction_next_word(&text);
        char *equals = strchr(word, '=');
        if (equals)
            *equals = '\0';
        if (!declare(state, word, equals ? equals + 1 : NULL, err))
            return false;
    }
    return true;
}

bool step_from_word(struct translation *state, struct error *err)
{
    (void)err;
    add_step(state, state->instruction->name, json_pack("[o]", json_text(state->rest)));
    return true;
}
