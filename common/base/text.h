#pragma once

#include <stdbool.h>
#include <string.h>

#include "common/base/macros.h"

static inline bool text_equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static inline bool text_empty(const char *text)
{
    return !text || !*text;
}

/* What follows `prefix` in `text`, or NULL if it does not start so. */
const char *text_after(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);

/* Both always terminate `out`, and return false if the text was cut. */
bool text_copy(char *out, size_t size, const char *text);
bool text_format(char *out, size_t size, const char *format, ...) printf_like(3, 4);

/* Cuts white space from both ends, in place. */
char *text_trim(char *text);
/* The whole text as a decimal number from `min` to `max`. */
bool text_to_int(const char *text, int64_t min, int64_t max, int64_t *value);
/* Whether it has 1 to `max_length` letters, digits, '-', '_' and '.', and does not start with '.'
 * or '-': safe as one part of a path and as an argument. */
bool text_is_name(const char *text, size_t max_length);
/* Compares in a time that does not depend on where the two differ. */
bool text_equal_secret(const char *a, const char *b);
/* The length of the valid UTF-8 character at the start of `size` bytes, or 0. */
size_t text_utf8_length(const char *bytes, size_t size);
/* A heap copy in which each byte that is not UTF-8 is replaced by U+FFFD. */
char *text_to_utf8(const char *bytes, size_t size);
