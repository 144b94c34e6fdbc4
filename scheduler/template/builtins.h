/* The built-in templates that can be used: those in this machine's cache, and those that a node has
 * been seen to have. */
#pragma once

#include "common/template/builtin.h"

/* As builtin_load. `made_at` may be NULL. Does not wait. */
Cube__TemplateManifest *builtins_load(const char *name, int64_t *made_at, struct error *err);

/* As builtin_each, and then those that only a node has. `visit` must not wait. */
void builtins_each(void (*visit)(const char *name, void *context), void *context);

/* For a reference that was not found, with that error in `err`. If it means a built-in, a node
 * begins to make it; true if it is now there. Else `err` stays, or says how the making goes,
 * or that there is no node to ask. Waits. */
bool builtins_make(const char *reference, struct error *err);
