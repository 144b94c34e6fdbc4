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
