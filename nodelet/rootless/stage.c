#include "nodelet/rootless/stage.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "nodelet/container/helper.h"
#include "nodelet/container/spec.h"

static bool open_path(const char *path, int *fd, struct error *err)
{
    *fd = open(path, O_PATH | O_CLOEXEC);
    return *fd >= 0 || error_from_errno(err, "open %s", path);
}

bool stage_open(struct stage *stage, struct error *err)
{
    return open_path(stage->lower, &stage->lower_fd, err) &&
           (stage->disk_mb || (open_path(stage->upper, &stage->upper_fd, err) &&
                               open_path(stage->work, &stage->work_fd, err)));
}

static bool make_scratch(struct error *err)
{
    if (mkdir("upper", 0755) < 0 || mkdir("work", 0700) < 0)
        return error_from_errno(err, "make the writable layer");
    return setxattr("work", "user.probe", "", 0, 0) == 0 ||
           error_set(err, ERROR_UNSUPPORTED,
                     "a container's disk limit cannot be enforced before Linux 6.6; leave it out, "
                     "or use a microVM");
}

bool stage_lay_out(const struct stage *stage, struct error *err)
{
    auto_free char *size = xasprintf("mode=755,size=%um", stage->disk_mb ?: 1);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("stage", SPEC_STAGE, "tmpfs", 0, size) < 0 || chdir(SPEC_STAGE) < 0)
        return error_from_errno(err, "mount on " SPEC_STAGE);
    if (mknod("agent", S_IFREG, 0) < 0 ||
        move_mount(stage->agent, "", AT_FDCWD, "agent", MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return error_from_errno(err, "mount the agent");
    if (mkdir("root", 0755) < 0)
        return error_from_errno(err, "make the root's mount point");
    if (!helper_write_boot_id("boot_id", err) || (stage->disk_mb && !make_scratch(err)))
        return false;

    auto_free char *writable = stage->disk_mb
                                   ? xstrdup("upperdir=upper,workdir=work")
                                   : xasprintf("upperdir=/proc/self/fd/%d,workdir=/proc/self/fd/%d",
                                               stage->upper_fd, stage->work_fd);
    auto_free char *options = xasprintf("lowerdir=/proc/self/fd/%d,%s,userxattr%s", stage->lower_fd,
                                        writable, stage->durable ? "" : ",volatile");
    if (mount("overlay", "root", "overlay", MS_NODEV, options) < 0)
        return error_from_errno(err,
                                "mount the root (it needs Linux 5.12 or later, and a CUBE_HOME "
                                "that is on neither overlayfs nor NFS)");
    return true;
}
