#include "nodelet/container/spec.h"

#include <glob.h>

#include "common/base/json.h"
#include "common/base/text.h"

static const char spec_text[] = {
#include "nodelet/container/spec.json.inc"
};

static const char seccomp_text[] = {
#include "nodelet/container/seccomp.json.inc"
};

void spec_expand_paths(json_t *paths)
{
    for (size_t i = json_array_size(paths); i-- > 0;) {
        const char *pattern = json_string_value(json_array_get(paths, i));
        if (!strchr(pattern, '*'))
            continue;
        glob_t found = {0};
        if (glob(pattern, GLOB_NOSORT, NULL, &found) == GLOB_NOSPACE)
            abort(); /* out of memory, as in xmalloc */
        for (size_t j = 0; j < found.gl_pathc; j++)
            json_array_append_new(paths, json_string(found.gl_pathv[j]));
        globfree(&found);
        json_array_remove(paths, i);
    }
}

json_t *spec_load(void)
{
    json_t *spec = json_loadb(spec_text, sizeof spec_text, JSON_DISABLE_EOF_CHECK, NULL);
    spec_expand_paths(json_object_get(json_object_get(spec, "linux"), "maskedPaths"));
    return spec;
}

const char *spec_seccomp_text(size_t *size)
{
    *size = sizeof seccomp_text;
    return seccomp_text;
}

json_t *spec_make(const char *shared_size, struct error *err)
{
    auto_json json_t *spec = spec_load();
    json_t *seccomp = json_loadb(seccomp_text, sizeof seccomp_text, JSON_DISABLE_EOF_CHECK, NULL);
    if (json_object_set_new(json_object_get(spec, "linux"), "seccomp", seccomp) < 0) {
        error_format(err, ERROR_INTERNAL, "the built-in container configuration is not valid");
        return NULL;
    }

    json_t *capabilities = json_object_get(json_object_get(spec, "process"), "capabilities");
    json_t *granted = json_object_get(capabilities, "bounding");
    json_object_set(capabilities, "permitted", granted);
    json_object_set(capabilities, "effective", granted);

    size_t index;
    json_t *mount;
    json_array_foreach (json_object_get(spec, "mounts"), index, mount)
        if (text_equal(json_get_text(mount, "destination"), "/dev/shm"))
            json_array_append_new(json_object_get(mount, "options"), json_string(shared_size));
    return take_pointer(&spec);
}
