/* A stage of a build as it stands after some of its steps: a stack of layers, and the settings that
 * the next step sees. */
#pragma once

#include "common/base/json.h"
#include "nodelet/build/cache.h"
#include "nodelet/build/job.h"
#include "nodelet/template/template.h"

struct stage {
    struct job *job;
    /* Paths that last as long as the job, and what identifies each one's content. */
    char *layers[TEMPLATE_LAYERS_MAX + 1], *digests[TEMPLATE_LAYERS_MAX + 1];
    size_t layer_count;
    json_t *environment, *arguments;
    /* As in a manifest. */
    char *user, *workdir, *start_command, *start_user, *ready_command;
    /* The steps run as root until one names a user, and the template's user is still `user`. */
    bool as_root;
};

void stage_init(struct stage *stage, struct job *job);
void stage_clear(struct stage *stage);
/* Sets one of the strings to a copy of `text`. */
void stage_set(char **field, const char *text);
void stage_set_variable(json_t *variables, const char *name, const char *value);
void stage_push(struct stage *stage, const char *path, const char *digest);

/* Whom a step runs as. */
const char *stage_user(const struct stage *stage);
/* word_expand with the stage's variables. Waits. */
char *stage_expand(const struct stage *stage, const char *word, bool quotes, struct error *err);
/* The variables for the template, or with the ARGs for a step. Free with stage_free_variables. */
Cube__Pair **stage_variables(const struct stage *stage, bool for_step, size_t *count);
void stage_free_variables(Cube__Pair **variables, size_t count);

/* The start of the cache key of a layer that goes on this stack. */
struct digest *stage_key(const struct stage *stage, const char *kind);
void stage_add_layers_to_key(const struct stage *stage, struct digest *key);
/* Applies the stage's layers to a tree. Blocks. */
bool stage_load(const struct stage *stage, struct filetree *tree, struct error *err);

/* How a layer is made when the cache has none. Both get `context`. */
struct layer_maker {
    /* Optional. Runs first, in the job's task, and may wait. */
    bool (*prepare)(void *context, struct error *err);
    /* Runs on a worker thread. The tree holds the stage's files, settled. It may fill in the entry,
     * with strings from the heap. */
    bool (*change)(struct filetree *tree, void *context, Cube__BuildCacheEntry *entry,
                   struct error *err);
    void *context;
};

/* Adds a layer to the stack, from the cache or else newly made, unless it would be empty. Frees
 * `key`. `result`, unless it is NULL, gets the entry (auto_message). Waits. */
bool stage_grow(struct stage *stage, struct digest *key, const struct layer_maker *maker,
                Cube__BuildCacheEntry **result, struct error *err);
