/* Percent-encoding and query strings. Every result is on the heap. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Leaves only letters, digits and "-._~" as they are. */
char *url_encode(const char *text);
/* NULL if an escape is malformed or stands for a NUL. In a `form`, '+' is a space. */
char *url_decode(const char *text, size_t length, bool form);

/* Takes the next pair of "a=1&b=2", decoded, and moves *query past it. False at the end. A pair
 * that cannot be decoded has a NULL name and value. */
bool url_query_next(const char **query, char **name, char **value);
/* The first value of that name, or NULL. */
char *url_query_get(const char *query, const char *name);
