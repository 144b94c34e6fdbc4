/* The rules of a .dockerignore file. Paths are relative and clean: "src/main.c". */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct ignore_list {
    struct ignore_rule {
        char *pattern;
        bool keeps; /* it began with '!' */
    } * rules;
    size_t count;
    /* Something under an ignored folder may be kept. */
    bool has_exceptions;
};

void ignore_parse(struct ignore_list *list, const char *text);
void ignore_clear(struct ignore_list *list);
bool ignore_excludes(const struct ignore_list *list, const char *path);

/* Whether the pattern matches the path or a folder above it. `**` stands for any number of folders.
 * With `partly`, it is enough that something under the path could match. */
bool ignore_pattern_covers(const char *pattern, const char *path, bool partly);
