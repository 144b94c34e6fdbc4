#include "api-gw/volume/mounts.h"

#include "api-gw/frame/field.h"
#include "common/base/alloc.h"
#include "common/base/text.h"

#define READ_ONLY_SUFFIX ":ro"

enum {
    PATH_LENGTH_MAX = 1024
};

bool volume_name_check(const char *name, struct error *err)
{
    return text_is_name(name, VOLUME_NAME_MAX) ||
           error_set(
               err, ERROR_INVALID,
               "the volume name \"%s\" must be 1 to %d letters, digits, '-', '_' and '.', and "
               "start with neither '-' nor '.'",
               name, VOLUME_NAME_MAX);
}

/* Whether it is `folder` or lies beneath it. */
static bool is_within(const char *path, const char *folder)
{
    const char *rest = text_after(path, folder);
    return rest && (!*rest || *rest == '/');
}

static bool check_path(const char *path, const Cube__SandboxSpec *spec, struct error *err)
{
    static const char *const reserved[] = {"/dev", "/proc", "/sys"};
    auto_free char *closed = xasprintf("%s/", path);
    if (*path != '/' || strstr(closed, "//") || strstr(closed, "/./") || strstr(closed, "/../"))
        return error_set(err, ERROR_INVALID,
                         "volumeMounts: the path \"%s\" must be absolute, below the root, and have "
                         "no empty, \".\" or \"..\" part",
                         path);
    for (size_t i = 0; i < ARRAY_SIZE(reserved); i++)
        if (is_within(path, reserved[i]))
            return error_set(err, ERROR_INVALID, "volumeMounts: nothing can be mounted in %s",
                             reserved[i]);
    for (size_t i = 0; i < spec->n_mounts; i++) {
        const char *other = spec->mounts[i]->path;
        if (is_within(path, other) || is_within(other, path))
            return error_set(err, ERROR_INVALID, "volumeMounts: %s and %s overlap", other, path);
    }
    return true;
}

bool volume_mounts_parse(json_t *list, struct volume_mounts *storage, Cube__SandboxSpec *spec,
                         struct error *err)
{
    static const struct field fields[] = {
        {"name", FIELD_TEXT, 1, PATH_LENGTH_MAX, true},
        {"path", FIELD_TEXT, 1, PATH_LENGTH_MAX, true},
        {"readOnly", FIELD_BOOL, 0, 0, false},
    };
    spec->mounts = storage->pointers;
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i);
        if (!json_is_object(item))
            return error_set(err, ERROR_INVALID, "volumeMounts must hold objects");
        if (!fields_check(item, "volumeMounts", fields, ARRAY_SIZE(fields), err))
            return false;
        /* The SDKs pass on only a name and a path, so the name can ask for read-only too. */
        auto_free char *name = xstrdup(json_get_text(item, "name"));
        bool marked = text_ends_with(name, READ_ONLY_SUFFIX);
        if (marked)
            *strrchr(name, ':') = '\0';
        const char *host_name = text_after(name, "host:");
        Cube__VolumeMount *mount = &storage->items[i];
        cube__volume_mount__init(mount);
        mount->name = storage->names[i];
        mount->path = (char *)json_get_text(item, "path");
        mount->read_only = field_bool(item, "readOnly", marked || host_name);
        if (!volume_name_check(host_name ? host_name : name, err) ||
            !check_path(mount->path, spec, err))
            return false;
        if (!mount->read_only && (marked || host_name))
            return error_set(err, ERROR_INVALID, "volumeMounts: %s can only be read-only", name);
        text_copy(mount->name, sizeof(storage->names[i]), name);
        spec->mounts[spec->n_mounts++] = mount;
    }
    return true;
}

json_t *volume_mounts_json(const Cube__SandboxSpec *spec)
{
    json_t *list = json_array();
    for (size_t i = 0; i < spec->n_mounts; i++) {
        const Cube__VolumeMount *mount = spec->mounts[i];
        json_array_append_new(list,
                              json_pack("{ss ss so*}", "name", mount->name, "path", mount->path,
                                        "readOnly", mount->read_only ? json_true() : NULL));
    }
    return list;
}
