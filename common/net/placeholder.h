/* References to secrets in text: ${e2b.secrets.NAME}, as the SDKs' Secret.fill writes them. */
#pragma once

#include <stdbool.h>

#define PLACEHOLDER_PREFIX "${e2b.secrets."

enum {
    SECRET_NAME_SIZE = 129,
    SECRET_VALUE_MAX = 16 << 10,
    /* Its reply is searched for each. */
    SECRETS_PER_REQUEST = 8,
    PLACEHOLDER_RESULT_MAX = 64 << 10,
};

/* Checks a name (letters, digits, '-', '_' and '.') and writes it in lower case. */
bool secret_name_parse(const char *text, char name[SECRET_NAME_SIZE]);

/* Finds the next reference and moves *text past it. Returns where it began, or NULL. */
const char *placeholder_next(const char **text, char name[SECRET_NAME_SIZE]);

/* A heap copy with each reference replaced by what `value` gives for its name, or left as it is if
 * that is NULL. Values are not searched in turn. NULL if it would pass PLACEHOLDER_RESULT_MAX. */
char *placeholder_fill(const char *text, const char *(*value)(const char *name, void *context),
                       void *context);
