#include "nodelet/container/loop.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/table.h"
#include "common/loop/task.h"

enum {
    ATTACH_ATTEMPTS = 100,
    /* Long enough for the next of a run of short-lived containers, or a pool's refill. */
    LINGER_MS = 2000,
};

struct shared {
    struct loop_device device;
    const char *image; /* while it is being attached */
    int mount;
    char *key;
    size_t users;
    bool lingering;
    int64_t unused_until;
};

static struct table shared_devices;

static int open_device(int number, int access)
{
    auto_free char *path = xasprintf("/dev/loop%d", number);
    return open(path, access | O_CLOEXEC);
}

static bool attach_free_device(struct loop_device *device, const struct loop_config *config,
                               struct error *err)
{
    auto_close int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    if (control < 0)
        return error_from_errno(err, "open /dev/loop-control");
    for (int attempt = 0; attempt < ATTACH_ATTEMPTS; attempt++) {
        int number = ioctl(control, LOOP_CTL_GET_FREE);
        if (number < 0)
            break;
        auto_close int fd = open_device(number, O_RDWR);
        if (fd >= 0 && ioctl(fd, LOOP_CONFIGURE, config) == 0) {
            *device = (struct loop_device){.fd = take_fd(&fd), .number = number};
            return true;
        }
        /* Another program can take a device between the two calls. */
        if (errno != EBUSY && errno != ENXIO)
            break;
        task_sleep(attempt);
    }
    return error_from_errno(err, "set up a loop device");
}

bool loop_attach(struct loop_device *device, const char *image, bool read_only, struct error *err)
{
    auto_close int file = open(image, (read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC);
    if (file < 0)
        return error_from_errno(err, "open %s", image);
    struct loop_config config = {
        .fd = (uint32_t)file,
        .info.lo_flags = LO_FLAGS_AUTOCLEAR | (read_only ? LO_FLAGS_READ_ONLY : 0),
    };
    static pthread_mutex_t choosing = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&choosing);
    bool attached = attach_free_device(device, &config, err);
    pthread_mutex_unlock(&choosing);
    return attached;
}

bool loop_reopen(struct loop_device *device, int number, const char *image, struct error *err)
{
    struct stat status;
    struct loop_info64 info = {0};
    auto_close int fd = open_device(number, O_RDONLY);
    if (fd < 0 || stat(image, &status) < 0 || ioctl(fd, LOOP_GET_STATUS64, &info) < 0)
        return error_from_errno(err, "find the loop device of %s", image);
    if (info.lo_inode != status.st_ino || info.lo_device != status.st_dev)
        return error_set(err, ERROR_CONFLICT, "/dev/loop%d no longer serves %s", number, image);
    *device = (struct loop_device){.fd = take_fd(&fd), .number = number};
    return true;
}

int loop_mount(const struct loop_device *device, const char *type, bool read_only)
{
    auto_free char *source = xasprintf("/dev/loop%d", device->number);
    auto_close int context = fsopen(type, FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "source", source, 0) < 0 ||
        (read_only && fsconfig(context, FSCONFIG_SET_FLAG, "ro", NULL, 0) < 0) ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NODEV | MOUNT_ATTR_NOATIME);
}

/* The kernel drops a file system's cache with its last mount. If this one fails, the helper's will
 * too, and say why. */
static bool attach_shared(void *argument, struct error *err)
{
    struct shared *shared = argument;
    if (!loop_attach(&shared->device, shared->image, true, err))
        return false;
    shared->mount = loop_mount(&shared->device, "erofs", true);
    return true;
}

struct loop_device *loop_share(const char *image, struct error *err)
{
    struct stat status;
    if (stat(image, &status) < 0) {
        error_format_errno(err, "open %s", image);
        return NULL;
    }
    auto_free char *key = xasprintf("%jx:%jx", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);

    static struct task_mutex attaching;
    task_mutex_hold(&attaching);
    struct shared *shared = table_get(&shared_devices, key);
    if (!shared) {
        shared = xnew(struct shared);
        shared->image = image;
        if (!task_offload(attach_shared, shared, err)) {
            free(shared);
            return NULL;
        }
        shared->key = take_pointer(&key);
        table_put(&shared_devices, shared->key, shared);
    }
    shared->users++;
    return &shared->device;
}

/* The last close detaches the device, which waits for its queue to drain. */
static bool close_shared(void *argument, struct error *err)
{
    (void)err;
    struct shared *shared = argument;
    close_fd(&shared->mount);
    close_fd(&shared->device.fd);
    return true;
}

static void linger(void *argument)
{
    struct shared *shared = argument;
    while (shared->users == 0 && deadline_left(shared->unused_until) > 0)
        task_sleep(deadline_left(shared->unused_until));
    shared->lingering = false;
    if (shared->users > 0)
        return;
    table_remove(&shared_devices, shared->key);
    task_offload(close_shared, shared, NULL);
    free(shared->key);
    free(shared);
}

void loop_unshare(struct loop_device *device)
{
    struct shared *shared = container_of(device, struct shared, device);
    shared->unused_until = deadline_after(LINGER_MS);
    if (--shared->users > 0 || shared->lingering)
        return;
    shared->lingering = true;
    task_start(linger, shared);
}
