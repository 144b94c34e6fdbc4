#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

/* As client_call, for a POST that names a template. While that is a built-in that is being made, it
 * tries again and shows each step on standard error. */
bool first_use_post(const char *path, const json_t *body, json_t **reply, struct error *err);
