#include "guest/agent/system/machine.h"

#include <fcntl.h>
#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <time.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/loop/task.h"
#include "guest/agent/system/affinity.h"
#include "guest/agent/system/balloon.h"
#include "guest/agent/system/oom.h"

/* <linux/fs.h> has these, but clashes with <sys/mount.h> in some C libraries. */
#define FREEZE_FILE_SYSTEM _IOWR('X', 119, int)
#define THAW_FILE_SYSTEM _IOWR('X', 120, int)

#define NO_SPECIALS (MS_NOSUID | MS_NODEV | MS_NOEXEC)

enum {
    MOUNT_OPTIONS_SIZE = 4096
};

static const struct kernel_mount {
    const char *type, *path;
    unsigned long flags;
    const char *options;
} kernel_mounts[] = {
    {"proc", "/proc", NO_SPECIALS, NULL},
    {"sysfs", "/sys", NO_SPECIALS, NULL},
    {"cgroup2", "/sys/fs/cgroup", NO_SPECIALS, NULL},
    {"devtmpfs", "/dev", MS_NOSUID, "mode=755"},
    {"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
    {"tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777"},
};

static const struct {
    const char *path, *target;
} device_links[] = {
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
};

/* What udev would open to everyone. */
static const char *const public_devices[] = {"/dev/fuse", "/dev/net/tun"};

static int upper = -1;
static bool frozen, freeze_wanted;

static bool mount_at(const char *source, const char *path, const char *type, unsigned long flags,
                     const char *options, struct error *err)
{
    if (mkdir(path, 0755) < 0 && errno != EEXIST)
        return error_from_errno(err, "make %s", path);
    if (mount(source, path, type, flags, options) < 0)
        return error_from_errno(err, "mount %s (%s) on %s", source, type, path);
    return true;
}

/* Mounts each in the current folder under its number: short names let more fit in the options. */
static bool mount_layers(const char *layers, char lower[MOUNT_OPTIONS_SIZE], struct error *err)
{
    auto_free char *list = xstrdup(layers);
    size_t count = 0;
    for (char *rest = list; rest; count++) {
        char name[24];
        text_format(name, sizeof(name), "%zu", count);
        if (!mount_at(strsep(&rest, ","), name, "erofs", MS_RDONLY, "dax", err))
            return false;
    }
    for (size_t used = 0; count-- > 0; used = strlen(lower))
        if (!text_format(lower + used, MOUNT_OPTIONS_SIZE - used, "%s%zu", used ? ":" : "", count))
            return error_set(err, ERROR_TOO_LARGE, "the root has too many layers");
    return true;
}

static bool mount_root(const char *layers, const char *disk, struct error *err)
{
    char lower[MOUNT_OPTIONS_SIZE] = "";
    if (!mount_at("devtmpfs", "/dev", "devtmpfs", MS_NOSUID, NULL, err) ||
        !mount_at("tmpfs", "/mnt", "tmpfs", 0, "mode=700", err))
        return false;
    if (chdir("/mnt") < 0)
        return error_from_errno(err, "enter /mnt");
    if (!mount_layers(layers, lower, err) ||
        !mount_at(disk, "disk", "ext4", MS_NOATIME, "discard,noinit_itable", err) ||
        !folder_make("disk/upper", 0755, err) || !folder_make("disk/work", 0755, err))
        return false;
    upper = open("disk/upper", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (upper < 0)
        return error_from_errno(err, "open the writable layer");

    /* userxattr, as a container has to: one layer then serves both backends. */
    auto_free char *options =
        xasprintf("lowerdir=%s,upperdir=disk/upper,workdir=disk/work,userxattr", lower);
    return mount_at("overlay", "root", "overlay", MS_NOATIME, options, err);
}

/* pivot_root cannot leave an initramfs. Moving the mount over "/" first also keeps the kernel from
 * taking this for a chroot, in which it would refuse user namespaces. */
static bool enter_root(struct error *err)
{
    if (chdir("root") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 ||
        chdir("/") < 0)
        return error_from_errno(err, "switch to the new root");
    return true;
}

/* It is in memory anyway, and each later fault would make pages private to a restored copy. */
static void map_own_program(void)
{
    extern char start[] __asm__("__executable_start"), end[] __asm__("edata");
    (void)madvise(start, (uintptr_t)end - (uintptr_t)start, MADV_POPULATE_READ);
}

bool machine_boot(const char *layers, const char *disk, struct error *err)
{
    if (!mount_root(layers, disk, err) || !enter_root(err))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(kernel_mounts); i++) {
        const struct kernel_mount *m = &kernel_mounts[i];
        if (!mount_at(m->type, m->path, m->type, m->flags, m->options, err))
            return false;
    }
    for (size_t i = 0; i < ARRAY_SIZE(device_links); i++)
        if (symlink(device_links[i].target, device_links[i].path) < 0 && errno != EEXIST)
            return error_from_errno(err, "link %s", device_links[i].path);
    for (size_t i = 0; i < ARRAY_SIZE(public_devices); i++)
        if (chmod(public_devices[i], 0666) < 0 && errno != ENOENT)
            return error_from_errno(err, "set the mode of %s", public_devices[i]);
    affinity_narrow();
    map_own_program();
    oom_kill_count(); /* opens the counter once, and not in each copy */
    return balloon_hold_back(err);
}

bool machine_booted(void)
{
    return upper >= 0;
}

static bool require_machine(const char *action, struct error *err)
{
    return machine_booted() ||
           error_set(err, ERROR_UNSUPPORTED, "the agent of a container cannot %s", action);
}

int machine_upper_folder(struct error *err)
{
    require_machine("read its writable layer", err);
    return upper;
}

bool machine_reseed(const void *entropy, size_t size, struct error *err)
{
    if (!require_machine("reseed the kernel", err))
        return false;
    auto_free struct rand_pool_info *pool = xmalloc(sizeof(*pool) + size);
    pool->entropy_count = (int)size * 8;
    pool->buf_size = (int)size;
    memcpy(pool->buf, entropy, size);

    /* Adding alone would leave clones on the snapshot's key until the next periodic reseed. */
    auto_close int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (fd < 0 || ioctl(fd, RNDADDENTROPY, pool) < 0 || ioctl(fd, RNDRESEEDCRNG, 0) < 0)
        return error_from_errno(err, "reseed the kernel's random generator");
    return true;
}

bool machine_set_clock(int64_t wall_ns, struct error *err)
{
    struct timespec now = {.tv_sec = wall_ns / 1000000000, .tv_nsec = wall_ns % 1000000000};
    return require_machine("set the clock", err) &&
           (clock_settime(CLOCK_REALTIME, &now) == 0 || error_from_errno(err, "set the clock"));
}

bool machine_drop_caches(struct error *err)
{
    return require_machine("drop caches", err) &&
           file_write_setting("/proc/sys/vm/drop_caches", "1", err);
}

static bool freeze_disk(void *unused, struct error *err)
{
    (void)unused;
    return ioctl(upper, FREEZE_FILE_SYSTEM, 0) == 0 || errno == EBUSY ||
           error_from_errno(err, "freeze the disk");
}

bool machine_freeze(bool (*flush)(void *argument, struct error *err), void *argument,
                    struct error *err)
{
    freeze_wanted = true;
    if (!require_machine("freeze its disk", err) || !task_offload(flush, argument, err) ||
        !task_offload(freeze_disk, NULL, err))
        return false;
    frozen = true;
    return freeze_wanted ||
           (machine_thaw(err) && error_set(err, ERROR_CANCELLED, "the disk has been thawed since"));
}

bool machine_thaw(struct error *err)
{
    freeze_wanted = false;
    if (frozen && ioctl(upper, THAW_FILE_SYSTEM, 0) < 0 && errno != EINVAL)
        return error_from_errno(err, "thaw the disk");
    frozen = false;
    return true;
}
