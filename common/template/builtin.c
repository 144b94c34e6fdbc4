#include "common/template/builtin.h"

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/config/paths.h"

enum {
    LAYERS_MAX = 8,
    VARIABLES_MAX = 64,
};

static uint32_t number_or(const json_t *object, const char *key, uint32_t fallback)
{
    json_int_t value = json_integer_value(json_object_get(object, key));
    return value > 0 ? (uint32_t)value : fallback;
}

/* The folder's name holds the hash of the recipe, so it identifies the layers. */
static Cube__TemplateManifest *manifest_of(json_t *recipe, const char *version)
{
    Cube__TemplateResources resources = CUBE__TEMPLATE_RESOURCES__INIT;
    resources.cpus = number_or(recipe, "cpus", TEMPLATE_DEFAULT_CPUS);
    resources.memory_mb = number_or(recipe, "memory_mb", TEMPLATE_DEFAULT_MEMORY_MB);
    resources.disk_mb = number_or(recipe, "disk_mb", TEMPLATE_DEFAULT_DISK_MB);

    Cube__TemplateManifest manifest = CUBE__TEMPLATE_MANIFEST__INIT;
    manifest.version = TEMPLATE_FORMAT;
    manifest.resources = &resources;
    manifest.user = (char *)json_get_text(recipe, "user");
    manifest.workdir = (char *)json_get_text(recipe, "workdir");
    manifest.start_command = (char *)json_get_text(recipe, "start");
    manifest.start_user = (char *)json_get_text(recipe, "start_user");
    manifest.ready_command = (char *)json_get_text(recipe, "ready");

    char names[LAYERS_MAX][TEMPLATE_NAME_MAX + 32], *layers[LAYERS_MAX];
    manifest.layers = layers;
    manifest.n_layers = json_array_size(json_object_get(recipe, "layers"));
    for (size_t i = 0; i < manifest.n_layers; i++) {
        text_format(names[i], sizeof names[i], "%s.%zu", version, i);
        layers[i] = names[i];
    }

    Cube__Pair pairs[VARIABLES_MAX], *environment[VARIABLES_MAX];
    manifest.environment = environment;
    json_t *variables = json_object_get(recipe, "env"), *value;
    const char *key;
    json_object_foreach (variables, key, value) {
        Cube__Pair *pair = &pairs[manifest.n_environment];
        cube__pair__init(pair);
        pair->key = (char *)key;
        pair->value = (char *)json_get_text(variables, key);
        environment[manifest.n_environment++] = pair;
    }
    return message_copy(&manifest);
}

Cube__TemplateManifest *builtin_load(const char *name, char **folder, struct error *err)
{
    auto_free char *entry = xasprintf("templates/%s", name);
    const char *cache = paths_cache_with(entry);
    auto_free char *link = xasprintf("%s/%s", cache, entry);
    char version[TEMPLATE_NAME_MAX + 24] = "";
    if (!text_is_name(name, TEMPLATE_NAME_MAX) || readlink(link, version, sizeof version - 1) < 0) {
        error_format(err, ERROR_NOT_FOUND, "template '%.128s' not found", name);
        return NULL;
    }

    auto_free char *target = xasprintf("%s/templates/%s", cache, version);
    auto_free char *path = xasprintf("%s/template.json", target);
    struct error failure = {0};
    auto_free char *text = file_read(path, MIB, NULL, &failure);
    if (failure.code == ERROR_UNAVAILABLE) {
        error_format(err, failure.code, "%s", failure.message);
        return NULL;
    }
    auto_json json_t *recipe = text ? json_loads(text, 0, NULL) : NULL;
    if (number_or(recipe, "version", 0) != TEMPLATE_FORMAT ||
        json_array_size(json_object_get(recipe, "layers")) > LAYERS_MAX ||
        json_object_size(json_object_get(recipe, "env")) > VARIABLES_MAX) {
        error_format(err, ERROR_CORRUPT, "%s is damaged, or from another release", path);
        return NULL;
    }
    if (folder)
        *folder = take_pointer(&target);
    return manifest_of(recipe, version);
}

bool builtin_is_being_made(const struct error *err)
{
    return err->code == ERROR_UNAVAILABLE && strstr(err->message, BUILTIN_BEING_MADE);
}

void builtin_each(void (*visit)(const char *name, void *context), void *context)
{
    auto_free char *store = xasprintf("%s/templates", paths_cache());
    auto_free struct dirent **entries = NULL;
    int count = scandir(store, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        auto_message Cube__TemplateManifest *manifest =
            builtin_load(entries[i]->d_name, NULL, NULL);
        if (manifest)
            visit(entries[i]->d_name, context);
        free(entries[i]);
    }
}
