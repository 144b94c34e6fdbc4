#include "nodelet/volume/attach.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/config/config.h"
#include "nodelet/backend/backend.h"
#include "nodelet/volume/image.h"

enum {
    NAME_LENGTH_MAX = 64
};

static struct config_list host_folders;

static bool check_host_folder(const char *item, struct error *err)
{
    size_t length = strcspn(item, "=");
    auto_free char *name = xstrndup(item, length);
    return (text_is_name(name, NAME_LENGTH_MAX) && text_after(item + length, "=/")) ||
           error_set(err, ERROR_INVALID, "\"%s\" is not NAME=/PATH", item);
}

bool volume_attach_configure(struct error *err)
{
    static const struct config_key key = {
        .name = "allow", .type = CONFIG_LIST, .fallback = "", .check = check_host_folder};
    return config_read("host_folders", &key, 1, &host_folders, err);
}

static const char *find_host_folder(const char *name)
{
    auto_free char *prefix = xasprintf("%s=", name);
    const char *path = NULL;
    for (size_t i = 0; i < host_folders.count && !path; i++)
        path = text_after(host_folders.items[i], prefix);
    return path;
}

bool volume_attach(struct machine *machine, const Cube__VolumeMount *mount, struct error *err)
{
    const char *host_name = text_after(mount->name, "host:");
    auto_volume_image struct volume_image *image =
        host_name ? NULL : volume_image_open(mount->volume_id, err);
    if (!host_name && !image)
        return false;
    Cube__NodeMount folder = CUBE__NODE_MOUNT__INIT;
    folder.host_path = image ? image->content : (char *)find_host_folder(host_name);
    folder.guest_path = mount->path;
    folder.read_only = mount->read_only || !image;
    if (!folder.host_path)
        return error_set(err, ERROR_NOT_FOUND, "the node allows no host folder named \"%s\"",
                         host_name);
    return machine->backend->mount(machine, &folder, err) ||
           error_prefix(err, "mount %s on %s", mount->name, mount->path);
}
