/* What jansson lacks. */
#pragma once

#include <jansson.h>

#include "common/base/cleanup.h"
#include "common/base/error.h"

enum {
    /* jansson recurses, and what it allows does not fit on a task's stack. */
    JSON_DEPTH_MAX = 128
};

static inline void cleanup_json(json_t **value)
{
    json_decref(*value);
}

#define auto_json auto_cleanup(cleanup_json)

/* A JSON string of any bytes. json_string fails on those that are not UTF-8; this replaces them. */
json_t *json_text(const char *text);
/* The string under `key`, or "" if there is none. */
const char *json_get_text(const json_t *object, const char *key);

/* For a text from outside, before it is parsed: that can take a hundred times its memory, and the
 * loop stands still meanwhile. ERROR_TOO_LARGE if it has too many values, and ERROR_INVALID if it
 * is too deep. Its syntax is left to the parser. `values` may be NULL. */
bool json_check(const char *text, size_t size, size_t max_values, size_t *values,
                struct error *err);
