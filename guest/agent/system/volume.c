#include "guest/agent/system/volume.h"

#include <fcntl.h>
#include <sys/mount.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/loop/task.h"

struct volume {
    int offered; /* the connection for the next mount, or -1 */
    bool mounted;
};

struct mount_job {
    const Cube__AgentVolume *volume;
    int connection;
};

static struct table volumes;

bool volume_offer(const char *path, int connection, struct error *err)
{
    if (path[0] != '/')
        return error_set(err, ERROR_INVALID, "the mount path '%s' is not absolute", path);
    int copy = fcntl(connection, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return error_from_errno(err, "keep the connection for %s", path);
    struct volume *volume = table_get(&volumes, path);
    if (volume) {
        close_fd(&volume->offered);
    } else {
        volume = xnew(struct volume);
        table_put(&volumes, path, volume);
    }
    volume->offered = copy;
    return true;
}

static bool detach(void *path, struct error *err)
{
    if (umount2(path, MNT_DETACH) < 0 && errno != EINVAL && errno != ENOENT)
        return error_from_errno(err, "unmount %s", (const char *)path);
    return true;
}

bool volume_unmount(const char *path, struct error *err)
{
    struct volume *volume = table_get(&volumes, path);
    if (!volume || !volume->mounted)
        return true;
    if (!task_offload(detach, (void *)path, err))
        return false;
    volume->mounted = false;
    return true;
}

static bool attach(void *argument, struct error *err)
{
    const struct mount_job *job = argument;
    const Cube__AgentVolume *volume = job->volume;
    auto_free char *options = xasprintf(
        "trans=fd,rfdno=%d,wfdno=%d,version=9p2000.L,msize=524288,aname=%s%s%s", job->connection,
        job->connection, volume->tree, text_empty(volume->options) ? "" : ",", volume->options);
    unsigned long flags = MS_NOSUID | MS_NODEV | (volume->read_only ? MS_RDONLY : 0);
    if (!folder_make(volume->path, 0755, err))
        return false;
    if (mount("volume", volume->path, "9p", flags, options) < 0)
        return error_from_errno(err, "mount a volume on %s", volume->path);
    return true;
}

static bool bind_folder(void *argument, struct error *err)
{
    const Cube__AgentVolume *volume = argument;
    return folder_make(volume->path, 0755, err) &&
           (mount(volume->bind_from, volume->path, "none", MS_BIND, NULL) == 0 ||
            error_from_errno(err, "mount a volume on %s", volume->path));
}

bool volume_mount(const Cube__AgentVolume *request, struct error *err)
{
    if (*request->bind_from)
        return task_offload(bind_folder, (void *)request, err);
    struct volume *volume = table_get(&volumes, request->path);
    if (!volume || volume->offered < 0)
        return error_set(err, ERROR_CONFLICT, "no connection was opened for %s", request->path);
    auto_close int connection = take_fd(&volume->offered);
    struct mount_job job = {request, connection};
    if (!volume_unmount(request->path, err) || !task_offload(attach, &job, err))
        return false;
    volume->mounted = true;
    return true;
}
