/* Host names, and patterns: a name, or "*.name" for all names below it at any depth. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    DOMAIN_SIZE = 254
};

/* Both check the text and write it in lower case with no final dot. An address is not a name. */
bool domain_parse(const char *text, size_t length, char name[DOMAIN_SIZE]);
bool domain_parse_pattern(const char *text, char pattern[DOMAIN_SIZE]);

/* How closely a parsed pattern fits a parsed name: 0 for not at all, more for a longer wildcard,
 * and most for the name itself. */
size_t domain_match(const char *pattern, const char *name);
