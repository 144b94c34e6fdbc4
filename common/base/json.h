/* What jansson lacks. */
#pragma once

#include <jansson.h>

#include "common/base/cleanup.h"

static inline void cleanup_json(json_t **value)
{
    json_decref(*value);
}

#define auto_json auto_cleanup(cleanup_json)

/* A JSON string of any bytes. json_string fails on those that are not UTF-8; this replaces them. */
json_t *json_text(const char *text);
/* The string under `key`, or "" if there is none. */
const char *json_get_text(const json_t *object, const char *key);
