#include "nodelet/volume/image.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/message.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/process.h"
#include "nodelet/container/loop.h"
#include "proto/volume.pb-c.h"

#define VOLUMES "node/volumes"

enum {
    FORMAT_VERSION = 1,
    ID_LENGTH_MAX = 64,
    FORMAT_TIMEOUT_MS = 120000,
    /* So that a run of calls shares one mount. */
    LINGER_MS = 1000,
    RETIRE_TIMEOUT_MS = 30000,
    RETIRE_CHECK_MS = 50,
};

static struct table images, leaving;

static struct volume_image *find(const char *id, struct error *err)
{
    if (!text_is_name(id, ID_LENGTH_MAX)) {
        error_format(err, ERROR_INVALID, "\"%s\" is not a volume's id", id);
        return NULL;
    }
    struct volume_image *image = table_get(&images, id);
    if (!image) {
        image = xnew(struct volume_image);
        image->id = xstrdup(id);
        image->content = paths_in_home(VOLUMES "/%s/mount/content", id);
        image->scratch = paths_in_home(VOLUMES "/%s/mount/scratch", id);
        table_put(&images, id, image);
    }
    image->references++;
    return image;
}

static void release(struct volume_image **held)
{
    struct volume_image *image = *held;
    if (!image || --image->references)
        return;
    table_remove(&images, image->id);
    free(image->id);
    free(image->content);
    free(image->scratch);
    free(image);
}

static char *part_path(const char *id, const char *part)
{
    return paths_in_home(VOLUMES "/%s/%s", id, part);
}

static bool detach(void *id, struct error *err)
{
    auto_free char *target = part_path(id, "mount");
    return umount2(target, MNT_DETACH) == 0 || errno == EINVAL || errno == ENOENT ||
           error_from_errno(err, "unmount %s", target);
}

/* Two devices on one image would be two file systems writing over each other, so the number of the
 * device is recorded before it is mounted, and that one is used for as long as it lives. With
 * none, the descriptor is -1. */
static bool reopen_device(const char *id, struct loop_device *device, struct error *err)
{
    auto_free char *disk = part_path(id, "disk");
    auto_free char *record = part_path(id, VOLUME_LOOP_FILE);
    struct error absence = {0};
    auto_free char *earlier = file_read(record, 16, NULL, &absence);
    int64_t number;
    device->fd = -1;
    if (earlier && text_to_int(earlier, 0, INT32_MAX, &number) &&
        loop_reopen(device, (int)number, disk, &absence))
        return true;
    return (absence.system_errno != EMFILE && absence.system_errno != ENFILE &&
            absence.system_errno != ENOMEM) ||
           error_set(err, ERROR_UNAVAILABLE, "%s", absence.message);
}

static bool open_device(const char *id, struct loop_device *device, struct error *err)
{
    if (!reopen_device(id, device, err))
        return false;
    if (device->fd >= 0)
        return true;
    auto_free char *disk = part_path(id, "disk");
    auto_free char *record = part_path(id, VOLUME_LOOP_FILE);
    if (!loop_attach(device, disk, false, err))
        return false;
    auto_free char *text = xasprintf("%d", device->number);
    if (file_replace_volatile(record, text, strlen(text), 0600, err))
        return true;
    close(device->fd);
    return false;
}

static bool attach(void *argument, struct error *err)
{
    const struct volume_image *image = argument;
    auto_free char *manifest_path = part_path(image->id, "manifest");
    if (!file_exists(manifest_path))
        return error_set(err, ERROR_NOT_FOUND, "volume %s is not on this node", image->id);
    auto_message Cube__VolumeManifest *manifest =
        message_load(manifest_path, &cube__volume_manifest__descriptor, err);
    if (!manifest)
        return false;
    if (manifest->version != FORMAT_VERSION)
        return error_set(err, ERROR_CORRUPT, "volume %s has format %u, and this release reads %d",
                         image->id, manifest->version, FORMAT_VERSION);
    struct loop_device device;
    if (!open_device(image->id, &device, err))
        return false;
    auto_free char *source = xasprintf("/dev/loop%d", device.number);
    auto_free char *target = part_path(image->id, "mount");
    bool mounted = mount(source, target, "ext4", MS_NOSUID | MS_NODEV, "discard") == 0 ||
                   error_from_errno(err, "mount volume %s", image->id);
    close(device.fd);
    /* What an interrupted upload or removal left. A full volume must still mount. */
    if (mounted)
        folder_empty(image->scratch, NULL);
    return mounted;
}

struct volume_image *volume_image_open(const char *id, struct error *err)
{
    auto_cleanup(release) struct volume_image *image = find(id, err);
    if (!image)
        return NULL;
    task_mutex_hold(&image->lock);
    if (!image->mounted && !task_offload(attach, image, err))
        return NULL;
    image->mounted = true;
    image->users++;
    return take_pointer(&image);
}

static void leave_later(void *argument)
{
    auto_cleanup(release) struct volume_image *image = argument;
    task_sleep(LINGER_MS);
    task_mutex_hold(&image->lock);
    if (--image->users == 0 && image->mounted)
        image->mounted = !task_offload(detach, image->id, NULL);
}

void volume_image_close(struct volume_image **held)
{
    struct volume_image *image = take_pointer(held);
    if (image && image->users > 1) {
        image->users--;
        release(&image);
    } else if (image) {
        task_start(leave_later, image);
    }
}

struct creation {
    const char *id;
    uint32_t size_mib;
};

/* The manifest comes last: a volume without one does not exist. */
static bool format(void *argument, struct error *err)
{
    const struct creation *creation = argument;
    auto_free char *all = paths_in_home(VOLUMES);
    auto_free char *manifest_path = part_path(creation->id, "manifest");
    auto_free char *disk = part_path(creation->id, "disk");
    auto_free char *top = part_path(creation->id, "mount");
    auto_free char *content = part_path(creation->id, "mount/content");
    auto_free char *scratch = part_path(creation->id, "mount/scratch");
    auto_free char *size = xasprintf("%um", creation->size_mib);
    if (file_exists(manifest_path))
        return true;
    if (!folder_make(content, 0700, err) || !folder_make(scratch, 0700, err))
        return false;
    if (chmod(content, 0777) < 0 || (unlink(disk) < 0 && errno != ENOENT))
        return error_from_errno(err, "prepare %s", disk);
    Cube__VolumeManifest manifest = CUBE__VOLUME_MANIFEST__INIT;
    manifest.version = FORMAT_VERSION;
    manifest.size_mib = creation->size_mib;
    return process_run(ARGV("mke2fs", "-q", "-t", "ext4", "-T", "default", "-m", "0", "-E",
                            "lazy_journal_init=1", "-d", top, disk, size),
                       NULL, FORMAT_TIMEOUT_MS * time_scale(), NULL, err) &&
           folder_empty(top, err) && file_sync(disk, err) &&
           message_save(manifest_path, &manifest, err) && file_sync(all, err);
}

static bool destroy(void *id, struct error *err)
{
    auto_free char *manifest_path = part_path(id, "manifest");
    auto_free char *folder = paths_in_home(VOLUMES "/%s", (const char *)id);
    return detach(id, err) && tree_remove(manifest_path, err) && tree_remove(folder, err);
}

bool volume_image_create(const char *id, uint32_t size_mib, struct error *err)
{
    auto_cleanup(release) struct volume_image *image = find(id, err);
    if (!image)
        return false;
    task_mutex_hold(&image->lock);
    return task_offload(format, &(struct creation){id, size_mib}, err);
}

bool volume_image_delete(const char *id, struct error *err)
{
    auto_cleanup(release) struct volume_image *image = find(id, err);
    if (!image)
        return false;
    task_mutex_hold(&image->lock);
    image->mounted = false;
    bool destroyed = task_offload(destroy, image->id, err);
    if (destroyed)
        volume_image_stay(id);
    return destroyed;
}

static bool check_detached(void *id, struct error *err)
{
    struct loop_device device;
    if (!reopen_device(id, &device, err))
        return false;
    auto_close int fd = device.fd;
    return fd < 0 || error_set(err, ERROR_CONFLICT, "a sandbox still has it mounted");
}

bool volume_image_retire(const char *id, struct error *err)
{
    table_put(&leaving, id, &leaving);
    int64_t deadline = deadline_after(RETIRE_TIMEOUT_MS * time_scale());
    for (;; task_sleep(RETIRE_CHECK_MS)) {
        if (table_get(&images, id))
            error_format(err, ERROR_CONFLICT, "a client is still reading or writing it");
        else if (task_offload(check_detached, (void *)id, err))
            return true;
        if (deadline_left(deadline) == 0)
            return false;
    }
}

bool volume_image_is_leaving(const char *id)
{
    return table_get(&leaving, id) != NULL;
}

void volume_image_stay(const char *id)
{
    table_remove(&leaving, id);
}

void volume_images_unmount(void)
{
    auto_free char *all = paths_in_home(VOLUMES);
    auto_closedir DIR *entries = opendir(all);
    for (struct dirent *entry; entries && (entry = readdir(entries));)
        if (*entry->d_name != '.')
            detach(entry->d_name, NULL);
}
