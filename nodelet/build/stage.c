#include "nodelet/build/stage.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/template/word.h"
#include "nodelet/build/settings.h"
#include "nodelet/layer/erofs.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

void stage_init(struct stage *stage, struct job *job)
{
    *stage = (struct stage){
        .job = job,
        .environment = json_object(),
        .arguments = json_object(),
        .user = xstrdup(""),
        .workdir = xstrdup(""),
        .start_command = xstrdup(""),
        .start_user = xstrdup(""),
        .ready_command = xstrdup(""),
    };
}

static void pop_to(struct stage *stage, size_t count)
{
    for (; stage->layer_count > count; stage->layer_count--) {
        free(stage->layers[stage->layer_count - 1]);
        free(stage->digests[stage->layer_count - 1]);
    }
}

void stage_clear(struct stage *stage)
{
    pop_to(stage, 0);
    json_decref(stage->environment);
    json_decref(stage->arguments);
    free(stage->user);
    free(stage->workdir);
    free(stage->start_command);
    free(stage->start_user);
    free(stage->ready_command);
}

void stage_set(char **field, const char *text)
{
    auto_free char *old = *field;
    *field = xstrdup(text);
}

void stage_set_variable(json_t *variables, const char *name, const char *value)
{
    json_object_set_new(variables, name, json_text(value));
}

void stage_push(struct stage *stage, const char *path, const char *digest)
{
    stage->layers[stage->layer_count] = xstrdup(path);
    stage->digests[stage->layer_count++] = xstrdup(digest);
}

const char *stage_user(const struct stage *stage)
{
    return stage->as_root || !*stage->user ? "0:0" : stage->user;
}

static const char *look_up(const char *name, const void *context)
{
    const struct stage *stage = context;
    const json_t *value = json_object_get(stage->environment, name);
    value = value ? value : json_object_get(stage->arguments, name);
    return !value && text_equal(name, "PATH") ? DEFAULT_PATH : json_string_value(value);
}

struct expanding {
    const struct stage *stage;
    const char *word;
    bool quotes;
    char *result;
};

static bool expand(void *argument, struct error *err)
{
    struct expanding *work = argument;
    if (work->stage->job->cancelled)
        return error_set(err, ERROR_CANCELLED, "cancelled");
    return (work->result = word_expand(work->word, work->quotes, look_up, work->stage, err));
}

char *stage_expand(const struct stage *stage, const char *word, bool quotes, struct error *err)
{
    /* A word can be written so that it is slow to expand. */
    struct expanding work = {stage, word, quotes, NULL};
    task_offload(expand, &work, err);
    return work.result;
}

Cube__Pair **stage_variables(const struct stage *stage, bool for_step, size_t *count)
{
    auto_json json_t *all = for_step ? json_copy(stage->arguments) : json_object();
    json_object_update(all, stage->environment);
    /* For the profile script that source.c adds to images. */
    json_t *path = json_object_get(all, "PATH"), *value;
    if (path)
        json_object_set(all, "CUBE_PATH", path);

    Cube__Pair **variables = NULL;
    *count = 0;
    const char *name;
    json_object_foreach (all, name, value) {
        Cube__Pair pair = CUBE__PAIR__INIT;
        pair.key = (char *)name;
        pair.value = (char *)json_string_value(value);
        array_append(variables, *count, message_copy(&pair));
    }
    return variables;
}

void stage_free_variables(Cube__Pair **variables, size_t count)
{
    for (size_t i = 0; i < count; i++)
        message_free(variables[i]);
    free(variables);
}

void stage_add_layers_to_key(const struct stage *stage, struct digest *key)
{
    digest_add(key, &stage->layer_count, sizeof stage->layer_count);
    for (size_t i = 0; i < stage->layer_count; i++)
        digest_add_text(key, stage->digests[i]);
}

struct digest *stage_key(const struct stage *stage, const char *kind)
{
    struct digest *key = cache_key_new(stage->job->order->team, kind);
    stage_add_layers_to_key(stage, key);
    return key;
}

bool stage_load(const struct stage *stage, struct filetree *tree, struct error *err)
{
    for (size_t i = 0; i < stage->layer_count; i++)
        if (!erofs_apply(tree, stage->layers[i], err))
            return false;
    return true;
}

struct making {
    const struct stage *stage;
    const struct layer_maker *maker;
    const char *path;
    Cube__BuildCacheEntry *entry;
};

static bool make_layer(void *argument, struct error *err)
{
    const struct making *making = argument;
    const struct stage *stage = making->stage;
    auto_filetree struct filetree *tree = filetree_new(making->path, &stage->job->limits, err);
    if (!tree || !stage_load(stage, tree, err))
        return false;
    filetree_settle(tree);
    if (!making->maker->change(tree, making->maker->context, making->entry, err))
        return false;
    if (stage->layer_count > 0 && !filetree_changed(tree))
        return true;
    char digest[DIGEST_TEXT_SIZE];
    if (!erofs_write(tree, digest, err))
        return false;
    making->entry->layer = xstrdup(digest);
    return true;
}

static Cube__BuildCacheEntry *add_layer(struct stage *stage, struct digest *digest,
                                        const struct layer_maker *maker, bool *cached,
                                        struct error *err)
{
    char key[DIGEST_TEXT_SIZE];
    digest_finish(digest, key);
    auto_free char *path = job_new_path(stage->job);
    auto_message Cube__BuildCacheEntry *entry = stage->job->forced ? NULL : cache_take(key, path);
    *cached = entry;
    if (!entry) {
        entry = message_copy(&(Cube__BuildCacheEntry)CUBE__BUILD_CACHE_ENTRY__INIT);
        if (maker->prepare && !maker->prepare(maker->context, err))
            return NULL;
        stage->job->limits.deadline = deadline_after(build_step_timeout_ms());
        if (!task_offload(make_layer, &(struct making){stage, maker, path, entry}, err) ||
            !cache_put(key, entry, *entry->layer ? path : NULL, err))
            return NULL;
    }
    if (*entry->layer)
        stage_push(stage, path, entry->layer);
    return take_pointer(&entry);
}

static bool apply_stack(struct filetree *tree, void *stage, Cube__BuildCacheEntry *entry,
                        struct error *err)
{
    (void)entry;
    return stage_load(stage, tree, err);
}

/* Merges the steps' layers. The image under them, which is most of the bytes, is never copied. */
static bool merge(struct stage *stage, struct error *err)
{
    struct digest *key = stage_key(stage, "merge");
    struct stage top = {0};
    for (size_t i = 1; i < stage->layer_count; i++)
        stage_push(&top, stage->layers[i], stage->digests[i]);
    pop_to(stage, 1);
    bool cached;
    auto_message Cube__BuildCacheEntry *entry = add_layer(
        stage, key, &(struct layer_maker){.change = apply_stack, .context = &top}, &cached, err);
    pop_to(&top, 0);
    return entry;
}

bool stage_grow(struct stage *stage, struct digest *key, const struct layer_maker *maker,
                Cube__BuildCacheEntry **result, struct error *err)
{
    bool cached;
    auto_message Cube__BuildCacheEntry *entry = add_layer(stage, key, maker, &cached, err);
    if (!entry)
        return false;
    if (cached)
        job_log(stage->job, "info", "CACHED");
    if (result)
        *result = take_pointer(&entry);
    return stage->layer_count <= TEMPLATE_LAYERS_MAX || merge(stage, err);
}
