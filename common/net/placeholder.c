#include "common/net/placeholder.h"

#include <ctype.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

bool secret_name_parse(const char *text, char name[SECRET_NAME_SIZE])
{
    if (!text_is_name(text, SECRET_NAME_SIZE - 1))
        return false;
    size_t length = strlen(text);
    for (size_t i = 0; i <= length; i++)
        name[i] = (char)tolower((unsigned char)text[i]);
    return true;
}

const char *placeholder_next(const char **text, char name[SECRET_NAME_SIZE])
{
    for (const char *at = *text; (at = strstr(at, PLACEHOLDER_PREFIX)); at++) {
        const char *start = at + strlen(PLACEHOLDER_PREFIX);
        const char *end = memchr(start, '}', strnlen(start, SECRET_NAME_SIZE));
        char raw[SECRET_NAME_SIZE];
        if (end && text_format(raw, sizeof(raw), "%.*s", (int)(end - start), start) &&
            secret_name_parse(raw, name)) {
            *text = end + 1;
            return at;
        }
    }
    return NULL;
}

static bool append(char **result, size_t *length, const char *part, size_t size)
{
    if (size > PLACEHOLDER_RESULT_MAX - *length)
        return false;
    *result = xreallocarray(*result, *length + size + 1, 1);
    memcpy(*result + *length, part, size);
    *length += size;
    (*result)[*length] = '\0';
    return true;
}

char *placeholder_fill(const char *text, const char *(*value)(const char *name, void *context),
                       void *context)
{
    auto_free char *result = NULL;
    size_t length = 0;
    char name[SECRET_NAME_SIZE];
    const char *copied = text;
    for (const char *start; (start = placeholder_next(&text, name));) {
        const char *replacement = value(name, context);
        if (!replacement)
            continue;
        if (!append(&result, &length, copied, (size_t)(start - copied)) ||
            !append(&result, &length, replacement, strlen(replacement)))
            return NULL;
        copied = text;
    }
    return append(&result, &length, copied, strlen(copied)) ? take_pointer(&result) : NULL;
}
