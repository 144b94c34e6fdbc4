#include "guest/agent/process/environment.h"

#include "common/base/alloc.h"
#include "common/base/text.h"

/* The place of the variable, or the count if there is none. */
static size_t find(const struct environment *environment, const char *name, size_t length)
{
    size_t i = 0;
    while (i < environment->count && (strncmp(environment->entries[i], name, length) != 0 ||
                                      environment->entries[i][length] != '='))
        i++;
    return i;
}

static void take_entry(struct environment *environment, char *entry)
{
    size_t i = find(environment, entry, strcspn(entry, "="));
    if (i < environment->count) {
        free(environment->entries[i]);
    } else {
        environment->entries = xreallocarray(environment->entries, i + 2, sizeof(char *));
        environment->entries[++environment->count] = NULL;
    }
    environment->entries[i] = entry;
}

bool environment_set(struct environment *environment, const char *name, const char *value,
                     struct error *err)
{
    if (!*name || strchr(name, '='))
        return error_set(err, ERROR_INVALID, "'%s' cannot name an environment variable", name);
    take_entry(environment, xasprintf("%s=%s", name, value));
    return true;
}

void environment_add(struct environment *environment, const struct environment *other)
{
    for (size_t i = 0; i < other->count; i++)
        take_entry(environment, xstrdup(other->entries[i]));
}

const char *environment_get(const struct environment *environment, const char *name)
{
    size_t length = strlen(name);
    size_t i = find(environment, name, length);
    return i < environment->count ? environment->entries[i] + length + 1 : NULL;
}

void environment_clear(struct environment *environment)
{
    for (size_t i = 0; i < environment->count; i++)
        free(environment->entries[i]);
    free(environment->entries);
    *environment = (struct environment){0};
}
