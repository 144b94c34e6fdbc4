#include "guest/agent/file/sparse.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/loop/task.h"

enum {
    HOST_RESERVE_MB = 16,
    /* Long enough to keep the work off the first command, and to spare a sandbox that ends at once.
     * The kernel would wait 30 s. */
    SETTLE_MS = 1000,
};

static atomic_bool sparse;
static bool settling;

bool sparse_holds(const char *path)
{
    struct stat root, status;
    if (!sparse || *path != '/' || stat("/", &root) < 0)
        return false;
    auto_free char *copy = xstrdup(path);
    char *folder = dirname(copy);
    while (stat(folder, &status) < 0)
        folder = dirname(folder);
    return status.st_dev == root.st_dev;
}

/* The console is a named pipe that lies beside the disk's file. */
bool sparse_check_room(struct error *err)
{
    struct statvfs host;
    if (fstatvfs(STDERR_FILENO, &host) < 0 || host.f_blocks == 0 ||
        host.f_bavail * host.f_frsize >= HOST_RESERVE_MB * MIB)
        return true;
    return error_set(err, ERROR_NO_SPACE, "the disk of the sandbox's host is full");
}

static bool write_out_work(void *unused, struct error *err)
{
    (void)unused;
    auto_close int root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (root >= 0 && syncfs(root) == 0) || error_from_errno(err, "write out the disk");
}

bool sparse_write_out(struct error *err)
{
    return sparse_check_room(err) && task_offload(write_out_work, NULL, err) &&
           sparse_check_room(err);
}

static void settle(void *unused)
{
    (void)unused;
    do
        task_sleep(SETTLE_MS);
    while (!sparse_check_room(NULL));
    settling = false;
    sparse_write_out(NULL);
}

bool sparse_claim(bool is_sparse, struct error *err)
{
    sparse = is_sparse;
    if (!is_sparse)
        return true;
    /* A disk that has lost part of its own structure turns read-only at the next change. */
    const struct timespec access_only[] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}};
    if (utimensat(AT_FDCWD, "/", access_only, 0) < 0 && errno == EROFS)
        return error_set(err, ERROR_CORRUPT, "its disk was damaged while the host's was full");
    if (!settling)
        task_start(settle, NULL);
    settling = true;
    return true;
}
