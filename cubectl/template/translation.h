/* What dockerfile.c and step.c share while they go through a Dockerfile. */
#pragma once

#include "cubectl/template/dockerfile.h"
#include "cubectl/template/instruction.h"

struct translation {
    const struct dockerfile_options *options;
    /* For the API. The present stage is the last, so that one for COPY --from=IMAGE can go before.
     */
    json_t *stages;
    /* For each FROM: "name", "number" among the stages, and what a later FROM of it inherits:
     * "shell", "entrypoint", "cmd" and "ready". */
    json_t *froms;
    json_t *globals; /* the ARGs before the first FROM */
    json_t *declared;

    const struct instruction *instruction;
    /* Its leading --NAME=VALUE words, and what follows them. */
    json_t *flags;
    const char *rest;
};

/* The last of an array. */
json_t *translation_last(const json_t *array);
/* word_expand with the global ARGs. */
char *translation_expand(const struct translation *state, const char *word, struct error *err);
/* The earlier FROM of that name or number, or NULL. */
json_t *translation_find_from(const struct translation *state, const char *name);
/* The text as a JSON array of strings, or NULL if it is not one. */
json_t *translation_exec_form(const char *text);
/* The text in single quotes, on the heap. */
char *translation_quote(const char *text);

/* The instructions that become steps. */
bool step_from_run(struct translation *state, struct error *err);
bool step_from_copy(struct translation *state, struct error *err);
bool step_from_env(struct translation *state, struct error *err);
bool step_from_arg(struct translation *state, struct error *err);
bool step_from_word(struct translation *state, struct error *err);
