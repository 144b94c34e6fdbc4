#include "nodelet/build/source.h"

#include <fcntl.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/template/path.h"
#include "nodelet/build/account.h"
#include "nodelet/build/maker.h"
#include "nodelet/build/settings.h"
#include "nodelet/build/upload.h"
#include "nodelet/image/image.h"
#include "nodelet/image/pull.h"
#include "nodelet/layer/edit.h"

static const char profile_script[] =
    "# Commands run in a login shell, and /etc/profile has just replaced the template's PATH.\n"
    "[ -z \"${CUBE_PATH-}\" ] || PATH=$CUBE_PATH\n";

struct fetching {
    struct job *job;
    const Cube__BuildStage *recipe;
    const char *path;
};

static bool is_listed(const struct config_list *list, const char *item)
{
    for (size_t i = 0; i < list->count; i++)
        if (text_equal(list->items[i], item))
            return true;
    return false;
}

static bool fetch(void *context, struct error *err)
{
    const struct fetching *fetching = context;
    const Cube__BuildStage *recipe = fetching->recipe;
    if (!*recipe->image)
        return !*recipe->archive ||
               upload_take(fetching->job->order->team, recipe->archive, fetching->path, err);

    auto_free char *registry = image_registry(recipe->image);
    if (build_settings.registries.count > 0 && !is_listed(&build_settings.registries, registry))
        return error_set(err, ERROR_FORBIDDEN, "this cluster does not pull from that registry");
    struct pull pull = {
        .image = recipe->image,
        .user = recipe->registry_user,
        .password = recipe->registry_password,
        .insecure = is_listed(&build_settings.insecure_registries, registry),
        .ca = build_settings.registry_ca,
        .max_size = (uint64_t)build_settings.layer_size,
        .timeout_ms = build_step_timeout_ms(),
        .cancelled = &fetching->job->cancelled,
    };
    return image_pull(&pull, fetching->path, err);
}

void source_keep_settings(Cube__BuildCacheEntry *entry, const json_t *settings)
{
    entry->user = xstrdup(json_get_text(settings, "User"));
    const char *workdir = json_get_text(settings, "WorkingDir");
    entry->workdir = *workdir ? path_join("/", workdir) : xstrdup("");
    const json_t *variables = json_object_get(settings, "Env");
    for (size_t i = 0; i < json_array_size(variables); i++) {
        const char *text = json_string_value(json_array_get(variables, i));
        const char *equals = text ? strchr(text, '=') : NULL;
        if (!equals || equals == text)
            continue;
        auto_free char *name = xstrndup(text, (size_t)(equals - text));
        Cube__Pair pair = CUBE__PAIR__INIT;
        pair.key = name;
        pair.value = (char *)equals + 1;
        array_append(entry->environment, entry->n_environment, message_copy(&pair));
    }
}

static bool read_image(struct filetree *tree, const struct fetching *fetching, json_t **settings,
                       struct error *err)
{
    if (*fetching->recipe->image)
        return image_read_pulled(tree, fetching->path, settings, err);
    if (!*fetching->recipe->archive)
        return true;
    auto_close int fd = open(fetching->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(err, "open the upload");
    struct extent archive = extent_of_file(fd);
    return image_read_archive(tree, &archive, fetching->job->scratch, settings, err);
}

static bool convert(struct filetree *tree, void *context, Cube__BuildCacheEntry *entry,
                    struct error *err)
{
    const struct fetching *fetching = context;
    auto_json json_t *settings = NULL;
    if (!read_image(tree, fetching, &settings, err) || !tree_remove(fetching->path, err))
        return false;
    source_keep_settings(entry, settings);

    struct file_attributes script = edit_attributes(S_IFREG | 0644, 0, 0);
    return (!*entry->workdir || filetree_folder(tree, entry->workdir, 0, 0, err)) &&
           (!file_is(filetree_find(tree, "/etc/profile.d", true), S_IFDIR) ||
            edit_write(tree, "/etc/profile.d/00-cubicle.sh", &script, profile_script, err));
}

static bool add_user(struct filetree *tree, void *context, Cube__BuildCacheEntry *entry,
                     struct error *err)
{
    (void)context, (void)entry;
    return account_add_default(tree, err) ||
           error_prefix(err, "add the user '" ACCOUNT_DEFAULT "'");
}

static void set_variables(struct stage *stage, Cube__Pair *const *variables, size_t count)
{
    for (size_t i = 0; i < count; i++)
        stage_set_variable(stage->environment, variables[i]->key, variables[i]->value);
}

static bool from_image(struct stage *stage, const Cube__BuildStage *recipe, struct error *err)
{
    struct job *job = stage->job;
    const char *name = *recipe->image ? recipe->image : *recipe->archive ? "(uploaded)" : "scratch";
    job_log(job, "info", "[base] FROM %.600s", name);

    /* Wrong credentials must not get what the right ones pulled. */
    struct digest *key = stage_key(stage, "image");
    digest_add_text(key, recipe->image);
    digest_add_text(key, recipe->archive);
    digest_add_text(key, recipe->registry_user);
    digest_add_text(key, recipe->registry_password);
    auto_free char *path = job_new_path(job);
    struct layer_maker maker = {fetch, convert, &(struct fetching){job, recipe, path}};
    auto_message Cube__BuildCacheEntry *entry = NULL;
    if (!stage_grow(stage, key, &maker, &entry, err))
        return error_prefix(err, "image %.300s", name);
    set_variables(stage, entry->environment, entry->n_environment);
    stage_set(&stage->user, entry->user);
    stage_set(&stage->workdir, entry->workdir);
    if (job->order->recipe->dockerfile)
        return true;

    if (!*stage->user)
        stage_set(&stage->user, ACCOUNT_DEFAULT);
    job_log(job, "info", "[base] Add the user '" ACCOUNT_DEFAULT "'");
    return stage_grow(stage, stage_key(stage, "account"), &(struct layer_maker){.change = add_user},
                      NULL, err);
}

/* The service does not remove a template while a job names it. */
static bool from_template(struct stage *stage, const char *id, struct error *err)
{
    job_log(stage->job, "info", "[base] FROM template %s", id);
    auto_template struct template_info *info = NULL;
    while (!(info = maker_open(id, err)) && builtin_is_being_made(err) && !stage->job->cancelled)
        continue;
    if (!info)
        return false;
    const Cube__TemplateManifest *manifest = info->manifest;
    for (size_t i = 0; i < info->layer_count; i++)
        stage_push(stage, info->layers[i], manifest->layers[i]);
    set_variables(stage, manifest->environment, manifest->n_environment);
    stage_set(&stage->user, manifest->user);
    stage_set(&stage->workdir, manifest->workdir);
    stage_set(&stage->start_command, manifest->start_command);
    stage_set(&stage->start_user, manifest->start_user);
    stage_set(&stage->ready_command, manifest->ready_command);
    /* A built-in stands in for E2B's image, in which a Dockerfile starts as root. */
    stage->as_root = stage->job->order->recipe->dockerfile && !*manifest->team;
    return true;
}

static void from_stage(struct stage *stage, const struct stage *parent)
{
    for (size_t i = 0; i < parent->layer_count; i++)
        stage_push(stage, parent->layers[i], parent->digests[i]);
    json_object_update(stage->environment, parent->environment);
    json_object_update(stage->arguments, parent->arguments);
    stage_set(&stage->user, parent->user);
    stage_set(&stage->workdir, parent->workdir);
    stage_set(&stage->start_command, parent->start_command);
    stage_set(&stage->start_user, parent->start_user);
    stage_set(&stage->ready_command, parent->ready_command);
    stage->as_root = parent->as_root;
}

bool source_apply(struct stage *stage, const Cube__BuildStage *recipe, const struct stage *earlier,
                  struct error *err)
{
    if (recipe->stage) {
        from_stage(stage, &earlier[recipe->stage - 1]);
        return true;
    }
    return *recipe->template_name ? from_template(stage, recipe->template_name, err)
                                  : from_image(stage, recipe, err);
}
