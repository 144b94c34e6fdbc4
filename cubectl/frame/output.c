#include "cubectl/frame/output.h"

#include "common/base/alloc.h"
#include "common/base/text.h"

enum {
    COLUMNS_MAX = 16,
    COLUMN_GAP = 2
};

/* Returns the number of characters. `out` may be NULL. */
static size_t write_text(FILE *out, const char *text, bool lines)
{
    size_t characters = 0;
    for (size_t left = strlen(text); left; characters++) {
        const unsigned char *bytes = (const unsigned char *)text;
        size_t length = text_utf8_length(text, left);
        bool control = length == 0 || bytes[0] < 0x20 || bytes[0] == 0x7f ||
                       (bytes[0] == 0xc2 && bytes[1] < 0xa0);
        length = MAX(length, 1);
        if (out && control && !(lines && (*text == '\n' || *text == '\t')))
            fputc('?', out);
        else if (out)
            fwrite(text, 1, length, out);
        text += length;
        left -= length;
    }
    return characters;
}

void output_text(FILE *out, const char *text, bool lines)
{
    write_text(out, text, lines);
}

void output_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENCODE_ANY);
    putchar('\n');
}

/* `row` is NULL for the heading. */
static size_t write_cell(FILE *out, const json_t *row, const struct column *column)
{
    if (!row)
        return write_text(out, column->heading, false);
    const json_t *value = json_object_get(row, column->key);
    if (json_is_string(value))
        return write_text(out, json_string_value(value), false);
    auto_free char *text =
        json_is_null(value) ? NULL : json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    return write_text(out, text ? text : "-", false);
}

void output_table(const struct invocation *call, const json_t *rows, const struct column *columns)
{
    if (call->json) {
        output_json(rows);
        return;
    }
    size_t widths[COLUMNS_MAX] = {0}, count = 0;
    for (; count < COLUMNS_MAX && columns[count].heading; count++) {
        for (size_t line = 0; line <= json_array_size(rows); line++) {
            size_t width = write_cell(NULL, json_array_get(rows, line), &columns[count]);
            widths[count] = MAX(widths[count], width);
        }
    }
    for (size_t line = 0; line <= json_array_size(rows); line++) {
        for (size_t i = 0; i < count; i++) {
            const json_t *row = line ? json_array_get(rows, line - 1) : NULL;
            size_t width = write_cell(stdout, row, &columns[i]);
            if (i + 1 < count)
                printf("%*s", (int)(widths[i] - width + COLUMN_GAP), "");
        }
        putchar('\n');
    }
}

void output_field(const struct invocation *call, const json_t *object, const char *key)
{
    if (call->json) {
        output_json(object);
        return;
    }
    output_text(stdout, json_get_text(object, key), false);
    putchar('\n');
}

void output_add_shares(json_t *row, const char *limits)
{
    const char *resource;
    json_t *used;
    json_object_foreach (json_object_get(row, "usage"), resource, used) {
        long long limit =
            json_integer_value(json_object_get(json_object_get(row, limits), resource));
        long long amount = json_integer_value(used);
        json_object_set_new(row, resource,
                            limit ? json_sprintf("%lld/%lld", amount, limit)
                                  : json_sprintf("%lld", amount));
    }
}
