#include "common/base/json.h"

#include "common/base/text.h"

json_t *json_text(const char *text)
{
    auto_free char *valid = text_to_utf8(text ? text : "", text ? strlen(text) : 0);
    return json_string_nocheck(valid);
}

const char *json_get_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

bool json_check(const char *text, size_t size, size_t max_values, size_t *values, struct error *err)
{
    size_t count = 1, depth = 0;
    bool quoted = false, just_opened = false;
    for (size_t i = 0; i < size; i++) {
        char next = text[i];
        if (quoted) {
            quoted = next != '"';
            i += next == '\\';
            continue;
        }
        if ((unsigned char)next <= ' ')
            continue;
        bool closes = next == ']' || next == '}';
        count += next == ',' || (just_opened && !closes);
        just_opened = next == '[' || next == '{';
        quoted = next == '"';
        depth += just_opened;
        depth -= closes && depth > 0;
        if (depth > JSON_DEPTH_MAX)
            return error_set(err, ERROR_INVALID, "it is nested more than %d deep", JSON_DEPTH_MAX);
    }
    if (values)
        *values = count;
    return count <= max_values ||
           error_set(err, ERROR_TOO_LARGE, "it has more than %zu JSON values", max_values);
}
