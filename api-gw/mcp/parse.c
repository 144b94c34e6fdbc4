#include "api-gw/mcp/parse.h"

#include <string.h>

size_t parse_weight(const char *text, size_t size)
{
    size_t weight = 0;
    bool quoted = false;
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '"')
            quoted = !quoted;
        else if (quoted)
            i += text[i] == '\\';
        else
            weight += text[i] == ',' || text[i] == '[' || text[i] == '{';
    }
    return weight;
}

json_t *parse_bounded(const char *text, size_t flags, struct error *err)
{
    if (parse_weight(text, strlen(text)) > PARSE_WEIGHT_MAX) {
        error_format(err, ERROR_TOO_LARGE, "it has too many JSON values");
        return NULL;
    }
    json_t *value = json_loads(text, flags, NULL);
    if (!value)
        error_format(err, ERROR_INTERNAL, "it is not valid JSON");
    return value;
}
