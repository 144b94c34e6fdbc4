/* Reads the body that starts a build. E2B's form has one source and a list of steps; ours, which
 * cubectl makes from a Dockerfile, has `stages`. */
#pragma once

#include "common/base/json.h"
#include "common/base/message.h"
#include "proto/template.pb-c.h"

/* On the heap (auto_message), or NULL with the name of the field at fault. */
Cube__BuildRecipe *recipe_from_json(json_t *body, struct error *err);
