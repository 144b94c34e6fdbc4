#include "nodelet/template/template.h"

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/task.h"
#include "nodelet/machine/files.h"

static Cube__TemplateManifest *load_built(const char *folder, struct error *err)
{
    auto_free char *path = xasprintf("%s/manifest", folder);
    auto_message Cube__TemplateManifest *manifest =
        message_load(path, &cube__template_manifest__descriptor, err);
    if (manifest && (manifest->version != TEMPLATE_FORMAT || !manifest->resources ||
                     manifest->n_layers > TEMPLATE_LAYERS_MAX)) {
        error_format(err, ERROR_CORRUPT, "%s is damaged, or from a later release", path);
        return NULL;
    }
    return take_pointer(&manifest);
}

struct template_info *template_open(const char *id, struct error *err)
{
    auto_free char *built = paths_in_home("node/templates/%s", id);
    auto_free char *builtin = NULL;
    Cube__TemplateManifest *manifest = text_is_name(id, TEMPLATE_NAME_MAX) && file_exists(built)
                                           ? load_built(built, err)
                                           : builtin_load(id, &builtin, err);
    if (!manifest)
        return NULL;

    const char *folder = builtin ? builtin : built;
    struct template_info *info = xnew(struct template_info);
    info->id = xstrdup(id);
    info->key = xstrdup(basename(folder));
    info->manifest = manifest;
    info->layer_count = manifest->n_layers;
    for (size_t i = 0; i < manifest->n_layers; i++)
        info->layers[i] = xasprintf("%s/%zu.erofs", folder, i);
    return info;
}

void template_close(struct template_info *info)
{
    if (!info)
        return;
    for (size_t i = 0; i < info->layer_count; i++)
        free(info->layers[i]);
    message_free(info->manifest);
    free(info->key);
    free(info->id);
    free(info);
}

void template_each(void (*visit)(const char *id, void *context), void *context)
{
    auto_free char *store = paths_in_home("node/templates");
    auto_free struct dirent **entries = NULL;
    int count = scandir(store, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        if (entries[i]->d_name[0] != '.')
            visit(entries[i]->d_name, context);
        free(entries[i]);
    }
}

struct addition {
    const char *id, *scratch;
    const Cube__TemplateManifest *manifest;
    char *const *layers;
};

static bool add(void *argument, struct error *err)
{
    const struct addition *addition = argument;
    auto_free char *store = paths_in_home("node/templates");
    auto_free char *draft = xasprintf("%s/template", addition->scratch);
    if (!folder_make(store, 0700, err) || !folder_make(draft, 0700, err))
        return false;

    for (size_t i = 0; i < addition->manifest->n_layers; i++) {
        auto_free char *layer = xasprintf("%s/%zu.erofs", draft, i);
        if (!files_share(addition->layers[i], layer, err))
            return false;
    }
    auto_free char *manifest = xasprintf("%s/manifest", draft);
    auto_free char *folder = xasprintf("%s/%s", store, addition->id);
    if (!message_save(manifest, addition->manifest, err))
        return false;
    if (rename(draft, folder) < 0)
        return error_from_errno(err, "store template %s", addition->id);
    return file_sync(store, err);
}

bool template_add(const char *id, const Cube__TemplateManifest *manifest, char *const *layers,
                  const char *scratch, struct error *err)
{
    struct addition addition = {id, scratch, manifest, layers};
    return task_offload(add, &addition, err);
}

void template_remove(const char *id)
{
    auto_free char *folder = paths_in_home("node/templates/%s", id);
    files_remove(folder);
}
