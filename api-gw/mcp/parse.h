/* JSON that a sandbox may have written. */
#pragma once

#include "common/base/json.h"

enum {
    PARSE_VALUES_MAX = 1 << 19
};

/* As json_loads, after json_check. */
json_t *parse_bounded(const char *text, size_t flags, struct error *err);
