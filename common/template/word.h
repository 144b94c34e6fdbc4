/* Quotes and variables in the words of a Dockerfile or of an SDK's build step. */
#pragma once

#include "common/base/error.h"

enum {
    WORD_MAX = 1 << 20, /* after expansion */
    WORD_NESTING_MAX = 32,
};

/* The value of a variable, or NULL if it is not set. */
typedef const char *word_lookup(const char *name, const void *context);

/* Replaces $NAME, ${NAME} and ${NAME OP WORD}, where OP is one of - + ? :- :+ :? # ## % %%. A
 * backslash keeps a '$' as it is. With `quotes`, quotes and other backslashes work as in a shell
 * and are removed. No command is ever run. The result is on the heap, or NULL. */
char *word_expand(const char *word, bool quotes, word_lookup *lookup, const void *context,
                  struct error *err);
