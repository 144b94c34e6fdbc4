/* A set of environment variables, in the form that execve takes. Zeroed is empty. */
#pragma once

#include "common/base/cleanup.h"
#include "common/base/error.h"

struct environment {
    char **entries; /* "NAME=value", ending with NULL once there is one */
    size_t count;
};

/* Adds or replaces. A name that is empty or holds '=' is ERROR_INVALID. */
bool environment_set(struct environment *environment, const char *name, const char *value,
                     struct error *err);
/* Sets each variable of `other`. */
void environment_add(struct environment *environment, const struct environment *other);
/* The value, or NULL. */
const char *environment_get(const struct environment *environment, const char *name);
void environment_clear(struct environment *environment);

#define auto_environment auto_cleanup(environment_clear)
