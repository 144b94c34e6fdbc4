#include "nodelet/embedded/import.h"

#include <fcntl.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "nodelet/build/settings.h"
#include "nodelet/build/source.h"
#include "nodelet/image/image.h"
#include "nodelet/image/pull.h"
#include "nodelet/layer/erofs.h"
#include "nodelet/template/template.h"

#define LOGIN_VARIABLE "CUBE_LOGIN"

enum {
    ID_DIGITS = 32
};

static bool is_insecure(const char *image)
{
    auto_free char *registry = image_registry(image);
    for (size_t i = 0; i < build_settings.insecure_registries.count; i++)
        if (text_equal(build_settings.insecure_registries.items[i], registry))
            return true;
    return false;
}

/* Docker's rule: the first part is a registry only if it looks like a host. */
static char *full_name(const char *image)
{
    size_t first = strcspn(image, "/");
    if (!image[first])
        return xasprintf("docker.io/library/%s", image);
    bool has_host = strcspn(image, ".:") < first || text_after(image, "localhost/");
    return xasprintf("%s%s", has_host ? "" : "docker.io/", image);
}

static bool read_pulled(struct filetree *tree, const char *image, const char *scratch,
                        json_t **settings, struct error *err)
{
    auto_free char *folder = xasprintf("%s/pulled", scratch);
    auto_free char *name = full_name(image);
    auto_free char *user = xstrdup(getenv(LOGIN_VARIABLE) ?: ":");
    char *password = user;
    strsep(&password, ":");
    if (!password)
        return error_set(err, ERROR_INVALID, LOGIN_VARIABLE " is not USER:PASSWORD");
    static const atomic_bool never;
    const struct pull pull = {
        .image = name,
        .user = user,
        .password = password,
        .insecure = is_insecure(name),
        .ca = build_settings.registry_ca,
        .max_size = (uint64_t)build_settings.layer_size,
        .timeout_ms = build_step_timeout_ms(),
        .cancelled = &never,
    };
    return image_pull(&pull, folder, err) && image_read_pulled(tree, folder, settings, err);
}

static bool read_archive(struct filetree *tree, const char *path, const char *scratch,
                         json_t **settings, struct error *err)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(err, "open it");
    struct extent archive = extent_of_file(fd);
    return image_read_archive(tree, &archive, scratch, settings, err);
}

static bool store(char *layer, char *digest, const json_t *settings, const char *scratch,
                  struct error *err)
{
    auto_message Cube__BuildCacheEntry *entry = xnew(Cube__BuildCacheEntry);
    cube__build_cache_entry__init(entry);
    source_keep_settings(entry, settings);
    Cube__TemplateResources resources = CUBE__TEMPLATE_RESOURCES__INIT;
    resources.cpus = TEMPLATE_DEFAULT_CPUS;
    resources.memory_mb = TEMPLATE_DEFAULT_MEMORY_MB;
    resources.disk_mb = TEMPLATE_DEFAULT_DISK_MB;
    Cube__TemplateManifest manifest = CUBE__TEMPLATE_MANIFEST__INIT;
    manifest.version = TEMPLATE_FORMAT;
    manifest.resources = &resources;
    manifest.layers = &digest;
    manifest.n_layers = 1;
    manifest.environment = entry->environment;
    manifest.n_environment = entry->n_environment;
    manifest.user = entry->user;
    manifest.workdir = entry->workdir;

    char hash[DIGEST_TEXT_SIZE];
    auto_free char *described = json_dumps(settings, JSON_SORT_KEYS);
    struct digest *sum = digest_new();
    digest_add_text(sum, digest);
    digest_add_text(sum, described ? described : "");
    digest_finish(sum, hash);
    auto_free char *id = xasprintf(IMPORT_PREFIX "%.*s", ID_DIGITS, hash);
    auto_template struct template_info *known = template_open(id, NULL);
    return (known || template_add(id, &manifest, &layer, scratch, err)) && printf("%s", id) > 0;
}

static bool import(const char *scratch, const char *image, struct error *err)
{
    auto_free char *config = paths_in_home("cubicle.conf");
    auto_free char *layer = xasprintf("%s/layer", scratch);
    if (!config_load(config, err) || !build_settings_load(err))
        return false;
    const struct filetree_limits limits = {.size = (uint64_t)build_settings.layer_size};
    auto_filetree struct filetree *tree = filetree_new(layer, &limits, err);
    auto_json json_t *settings = NULL;
    char digest[DIGEST_TEXT_SIZE];
    return tree &&
           (*image == '/' ? read_archive : read_pulled)(tree, image, scratch, &settings, err) &&
           erofs_write(tree, digest, err) && store(layer, digest, settings, scratch, err);
}

int import_main(int argc, char **argv)
{
    struct error err = {.message = IMPORT_OPTION " is for cube-box's use"};
    if (argc == 2 && import(argv[0], argv[1], &err))
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
