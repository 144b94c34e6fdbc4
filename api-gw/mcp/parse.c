#include "api-gw/mcp/parse.h"

#include <string.h>

json_t *parse_bounded(const char *text, size_t flags, struct error *err)
{
    if (!json_check(text, strlen(text), PARSE_VALUES_MAX, NULL, err))
        return NULL;
    json_t *value = json_loads(text, flags, NULL);
    if (!value)
        error_format(err, ERROR_INTERNAL, "it is not valid JSON");
    return value;
}
