#include "common/net/domain.h"

#include <ctype.h>

#include "common/base/text.h"

enum {
    LABEL_MAX = 63
};

bool domain_parse(const char *text, size_t length, char name[DOMAIN_SIZE])
{
    if (length > 0 && text[length - 1] == '.')
        length--;
    if (length >= DOMAIN_SIZE)
        return false;
    size_t label = 0;
    bool numeric = true;
    for (size_t i = 0; i < length; i++) {
        unsigned char c = (unsigned char)text[i];
        if (c == '.') {
            if (label == 0)
                return false;
            label = 0;
            numeric = true;
        } else if (c < 0x80 && (isalnum(c) || c == '-' || c == '_') && label < LABEL_MAX) {
            label++;
            numeric = numeric && isdigit(c);
        } else {
            return false;
        }
        name[i] = (char)tolower(c);
    }
    name[length] = '\0';
    /* No top-level domain is a number, so "10.0.0.256" is a bad address and not a name. */
    return !numeric;
}

bool domain_parse_pattern(const char *text, char pattern[DOMAIN_SIZE])
{
    const char *below = text_after(text, "*.");
    const char *rest = below ? below : text;
    char name[DOMAIN_SIZE];
    return domain_parse(rest, strlen(rest), name) &&
           text_format(pattern, DOMAIN_SIZE, "%s%s", below ? "*." : "", name);
}

size_t domain_match(const char *pattern, const char *name)
{
    if (pattern[0] == '*')
        return text_ends_with(name, pattern + 1) ? strlen(pattern) : 0;
    return text_equal(pattern, name) ? DOMAIN_SIZE : 0;
}
