/* Parsed JSON can take a hundred times the memory of its text, and the loop stands still meanwhile.
 * So a long text is weighed first. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

enum {
    /* Of one message from a sandbox. */
    PARSE_WEIGHT_MAX = 1 << 19
};

/* The commas and opening brackets outside strings: one for each value but the outermost, and one
 * more for each empty array or object. */
size_t parse_weight(const char *text, size_t size);
/* As json_loads, for what a sandbox may have written. */
json_t *parse_bounded(const char *text, size_t flags, struct error *err);
