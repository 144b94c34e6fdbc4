#include "common/template/word.h"

#include <ctype.h>
#include <fnmatch.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

/* Trimming tries each length in turn, so it is done seldom and on short values. */
enum {
    TRIMMED_MAX = 4096,
    TRIMS_MAX = 32,
};

struct expansion {
    const char *at;
    bool quotes;
    unsigned depth;
    word_lookup *lookup;
    const void *context;
    struct error *err;
    unsigned trims;
};

static char *expand_until(struct expansion *state, char stop);

static bool put_trimmed(FILE *out, const char *value, const char *sign, const char *pattern)
{
    size_t length = strlen(value);
    if (length > TRIMMED_MAX || strlen(pattern) > TRIMMED_MAX)
        return false;
    bool from_start = sign[0] == '#', longest = sign[1];
    for (size_t i = 0; i <= length; i++) {
        size_t cut = longest ? length - i : i;
        auto_free char *part = xstrndup(from_start ? value : value + length - cut, cut);
        if (fnmatch(pattern, part, 0) == 0) {
            fwrite(from_start ? value + cut : value, 1, length - cut, out);
            return true;
        }
    }
    fputs(value, out);
    return true;
}

static bool put_modified(struct expansion *state, FILE *out, const char *name, const char *value)
{
    static const char *const operators[] = {":-", ":+", ":?", "-", "+", "?", "##", "#", "%%", "%"};
    const char *sign = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(operators) && !sign; i++)
        if (text_after(state->at, operators[i]))
            sign = operators[i];
    if (!sign || !*name)
        return error_set(state->err, ERROR_INVALID, "cannot expand '${%s%.20s'", name, state->at);
    state->at += strlen(sign);
    auto_free char *word = expand_until(state, '}');
    if (!word)
        return false;

    const char *set = value && (*value || sign[0] != ':') ? value : NULL;
    switch (sign[sign[0] == ':']) {
    case '-':
        fputs(set ? set : word, out);
        return true;
    case '+':
        fputs(set ? word : "", out);
        return true;
    case '?':
        fputs(set ? set : "", out);
        return set ||
               error_set(state->err, ERROR_INVALID, "%s: %s", name, *word ? word : "not set");
    default:
        return (++state->trims <= TRIMS_MAX && put_trimmed(out, value ? value : "", sign, word)) ||
               error_set(state->err, ERROR_INVALID,
                         "%s is too long to trim, or is trimmed too often", name);
    }
}

/* state->at is just past the '$'. */
static bool put_variable(struct expansion *state, FILE *out)
{
    bool braced = *state->at == '{';
    const char *start = state->at += braced;
    while (isalnum((unsigned char)*state->at) || *state->at == '_')
        state->at++;
    auto_free char *name = xstrndup(start, (size_t)(state->at - start));
    const char *value = state->lookup(name, state->context);
    if (braced && (*state->at != '}' || !*name))
        return put_modified(state, out, name, value);
    state->at += braced;
    fputs(!*name ? "$" : value ? value : "", out);
    return true;
}

static bool put_until(struct expansion *state, FILE *out, char stop)
{
    char quote = '\0';
    while (*state->at && (quote || *state->at != stop)) {
        char c = *state->at++, next = *state->at;
        bool escapes = next == '$' || (state->quotes && next && (!quote || strchr("\"\\", next)));
        if (state->quotes && (quote ? c == quote : c == '"' || c == '\'')) {
            quote = quote ? '\0' : c;
        } else if (quote != '\'' && c == '\\' && escapes) {
            fputc(*state->at++, out);
        } else if (quote != '\'' && c == '$') {
            if (!put_variable(state, out))
                return false;
        } else {
            fputc(c, out);
        }
        if (ftell(out) > WORD_MAX)
            return error_set(state->err, ERROR_TOO_LARGE, "a word expands to over %d bytes",
                             WORD_MAX);
    }
    if (quote || *state->at != stop)
        return error_set(state->err, ERROR_INVALID, "a closing %c is missing",
                         quote ? quote : stop);
    state->at += stop != '\0';
    return true;
}

static char *expand_until(struct expansion *state, char stop)
{
    if (++state->depth > WORD_NESTING_MAX) {
        error_format(state->err, ERROR_INVALID, "variables are nested too deeply");
        return NULL;
    }
    auto_free char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        abort();
    bool expanded = put_until(state, out, stop);
    fclose(out);
    state->depth--;
    return expanded ? take_pointer(&text) : NULL;
}

char *word_expand(const char *word, bool quotes, word_lookup *lookup, const void *context,
                  struct error *err)
{
    struct expansion state = {word, quotes, 0, lookup, context, err, 0};
    return expand_until(&state, '\0');
}
