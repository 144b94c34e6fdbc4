#include "cubectl/template/instruction.h"

#include <ctype.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

#define BLANKS " \t\f\v"

/* Only the comments before anything else can be directives. */
static bool check_directives(const char *text, struct error *err)
{
    char name[16], value[8];
    for (; sscanf(text, "# %15[a-zA-Z] = %7s", name, value) == 2; text++) {
        if (strcasecmp(name, "escape") == 0 && !text_equal(value, "\\"))
            return error_set(err, ERROR_INVALID, "the directive 'escape=%s' is not supported",
                             value);
        if (!(text = strchr(text, '\n')))
            break;
    }
    return true;
}

bool instruction_open(struct instruction_reader *reader, const char *text, size_t size,
                      struct error *err)
{
    char *out = xmalloc(size + 1);
    *reader = (struct instruction_reader){.text = out, .at = out, .line = 0};
    size_t at = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    for (size_t length; at < size; at += length) {
        length = text_utf8_length(text + at, size - at);
        if (length == 0 || text[at] == '\0')
            return error_set(err, ERROR_INVALID, "it is not UTF-8 text");
        if (text[at] != '\r')
            out = mempcpy(out, text + at, length);
        else if (at + 1 == size || text[at + 1] != '\n')
            *out++ = '\n';
    }
    *out = '\0';
    return check_directives(reader->text, err);
}

void instruction_close(struct instruction_reader *reader)
{
    free(reader->text);
}

static char *next_line(struct instruction_reader *reader)
{
    reader->line++;
    return strsep(&reader->at, "\n");
}

static char *next_content_line(struct instruction_reader *reader)
{
    char *line;
    do
        line = next_line(reader);
    while (line && strchr("#", line[strspn(line, BLANKS)]));
    return line;
}

/* Joins the lines that continue this one to it, in place: they only ever move back. */
static void join_lines(struct instruction_reader *reader, char *line)
{
    for (;;) {
        char *end = line + strlen(line);
        while (end > line && strchr(BLANKS, end[-1]))
            end--;
        if (end == line || end[-1] != '\\')
            return;
        const char *next = next_content_line(reader);
        line = memmove(end - 1, next ? next : "", next ? strlen(next) + 1 : 1);
    }
}

char *instruction_next_word(const char **text)
{
    const char *start = *text + strspn(*text, BLANKS), *at = start;
    char quote = '\0';
    for (int braces = 0; *at && (quote || braces > 0 || !strchr(BLANKS, *at)); at++) {
        if (*at == '\\' && at[1] && quote != '\'')
            at++;
        else if (quote ? *at == quote : *at == '"' || *at == '\'')
            quote = quote ? '\0' : *at;
        else if (!quote)
            braces += (*at == '$' && at[1] == '{') - (*at == '}' && braces > 0);
    }
    *text = at + strspn(at, BLANKS);
    return at > start ? xstrndup(start, (size_t)(at - start)) : NULL;
}

/* `marker` is what follows "<<". */
static bool read_document(struct instruction_reader *reader, const char *marker,
                          struct instruction *instruction, struct error *err)
{
    bool strip_tabs = *marker == '-';
    marker += strip_tabs;
    struct here_document document = {.name = xcalloc(1, strlen(marker) + 1)};
    for (char *out = document.name; *marker && !strchr(";|&>)", *marker); marker++) {
        if (strchr("\"'\\", *marker))
            document.literal = true;
        else
            *out++ = *marker;
    }
    char *end = document.body = xcalloc(1, (reader->at ? strlen(reader->at) : 0) + 2);
    array_append(instruction->documents, instruction->document_count, document);

    unsigned almost = 0;
    for (const char *line; (line = next_line(reader)); end = stpcpy(stpcpy(end, line), "\n")) {
        line += strip_tabs ? strspn(line, "\t") : 0;
        if (text_equal(line, document.name))
            return true;
        const char *after = text_after(line + strspn(line, BLANKS), document.name);
        if (!almost && after && !after[strspn(after, BLANKS)])
            almost = reader->line;
    }
    if (almost)
        return error_set(err, ERROR_INVALID,
                         "the here-document '%.64s' never ends: remove the spaces on line %u",
                         document.name, almost);
    return error_set(err, ERROR_INVALID, "the here-document '%.64s' never ends", document.name);
}

static bool read_documents(struct instruction_reader *reader, struct instruction *instruction,
                           struct error *err)
{
    for (const char *text = instruction->rest; *text;) {
        auto_free char *word = instruction_next_word(&text);
        const char *marker = word ? text_after(word + strspn(word, "0123456789"), "<<") : NULL;
        const char *name = marker ? marker + (*marker == '-') : "";
        if (*name && (isalpha((unsigned char)*name) || strchr("_\"'\\", *name)) &&
            !read_document(reader, marker, instruction, err))
            return false;
    }
    return true;
}

bool instruction_read(struct instruction_reader *reader, struct instruction *instruction,
                      struct error *err)
{
    char *line = next_content_line(reader);
    *instruction = (struct instruction){.line = reader->line};
    if (!line)
        return true;
    join_lines(reader, line);
    line = text_trim(line);
    size_t length = strcspn(line, BLANKS);
    instruction->name = xstrndup(line, length);
    instruction->rest = xstrdup(text_trim(line + length));
    for (char *letter = instruction->name; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);

    const char *name = instruction->name;
    bool takes_documents =
        text_equal(name, "RUN") || text_equal(name, "COPY") || text_equal(name, "ADD");
    return !takes_documents || read_documents(reader, instruction, err);
}

void instruction_clear(struct instruction *instruction)
{
    for (size_t i = 0; i < instruction->document_count; i++) {
        free(instruction->documents[i].name);
        free(instruction->documents[i].body);
    }
    free(instruction->documents);
    free(instruction->name);
    free(instruction->rest);
}
