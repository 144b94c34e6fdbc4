#include "common/http/url.h"

#include <ctype.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/encoding.h"
#include "common/base/text.h"

char *url_encode(const char *text)
{
    char *encoded = xcalloc(strlen(text) + 1, 3), *out = encoded;
    for (; *text; text++) {
        if (isalnum((unsigned char)*text) || strchr("-._~", *text))
            *out++ = *text;
        else
            out += snprintf(out, 4, "%%%02X", (unsigned char)*text);
    }
    return encoded;
}

char *url_decode(const char *text, size_t length, bool form)
{
    auto_free char *decoded = xcalloc(length + 1, 1);
    for (size_t in = 0, out = 0; in < length; in++) {
        int byte = form && text[in] == '+' ? ' ' : text[in];
        if (byte == '%') {
            if (length - in < 3 || hex_digit(text[in + 1]) < 0 || hex_digit(text[in + 2]) < 0)
                return NULL;
            byte = hex_digit(text[in + 1]) * 16 + hex_digit(text[in + 2]);
            in += 2;
        }
        if (byte == 0)
            return NULL;
        decoded[out++] = (char)byte;
    }
    return take_pointer(&decoded);
}

bool url_query_next(const char **query, char **name, char **value)
{
    const char *pair = *query + strspn(*query, "&");
    if (!*pair)
        return false;
    size_t length = strcspn(pair, "&"), name_length = strcspn(pair, "&=");
    size_t value_at = MIN(name_length + 1, length);
    *query = pair + length;
    *name = url_decode(pair, name_length, true);
    *value = url_decode(pair + value_at, length - value_at, true);
    if (!*name || !*value) {
        free(take_pointer(name));
        free(take_pointer(value));
    }
    return true;
}

char *url_query_get(const char *query, const char *name)
{
    char *key, *value;
    while (url_query_next(&query, &key, &value)) {
        bool found = key && text_equal(key, name);
        free(key);
        if (found)
            return value;
        free(value);
    }
    return NULL;
}
