#include "nodelet/build/settings.h"

#include "common/base/clock.h"

struct build_settings build_settings;

static bool check_path(const char *path, struct error *err)
{
    return !*path || *path == '/' ||
           error_set(err, ERROR_INVALID, "'%s' is not an absolute path", path);
}

#define KEY(name, type, ...)                                                                       \
    {                                                                                              \
#name, type, offsetof(struct build_settings, name), __VA_ARGS__                            \
    }

static const struct config_key keys[] = {
    KEY(parallel, CONFIG_INT, "4", .min = 1, .max = 64),
    KEY(step_timeout, CONFIG_INT, "3600", .min = 1, .max = 86400),
    KEY(cache_size, CONFIG_SIZE, "20G", .max = 1024 * 1024 * GIB),
    KEY(layer_size, CONFIG_SIZE, "32G", .min = MIB, .max = 4096 * GIB),
    KEY(registries, CONFIG_LIST, "", .check = NULL),
    KEY(insecure_registries, CONFIG_LIST, "", .check = NULL),
    KEY(registry_ca, CONFIG_TEXT, "", .check = check_path),
    KEY(make_builtins, CONFIG_BOOL, "true", .check = NULL),
};

bool build_settings_load(struct error *err)
{
    return config_read("build", keys, ARRAY_SIZE(keys), &build_settings, err);
}

int64_t build_step_timeout_ms(void)
{
    return build_settings.step_timeout * 1000 * time_scale();
}
