#include "nodelet/container/loop.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/table.h"
#include "common/loop/task.h"

enum {
    ATTACH_ATTEMPTS = 100
};

struct shared {
    struct loop_device device;
    const char *image; /* while it is being attached */
    char *key;
    size_t users;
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

static bool attach_shared(void *argument, struct error *err)
{
    struct shared *shared = argument;
    return loop_attach(&shared->device, shared->image, true, err);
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
    close_fd(argument);
    return true;
}

void loop_unshare(struct loop_device *device)
{
    struct shared *shared = container_of(device, struct shared, device);
    if (--shared->users > 0)
        return;
    table_remove(&shared_devices, shared->key);
    task_offload(close_shared, &shared->device.fd, NULL);
    free(shared->key);
    free(shared);
}
