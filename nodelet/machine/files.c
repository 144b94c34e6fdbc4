#include "nodelet/machine/files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/config/paths.h"
#include "common/loop/task.h"

enum {
    REMOVE_RETRY_MS = 1000
};

static bool copy_range(int from, int to, off_t start, off_t end)
{
    while (start < end) {
        off_t out = start;
        ssize_t copied = copy_file_range(from, &start, to, &out, (size_t)(end - start), 0);
        if (copied < 0 && (errno == EXDEV || errno == EOPNOTSUPP || errno == EINVAL) &&
            lseek(to, start, SEEK_SET) >= 0)
            copied = sendfile(to, from, &start, (size_t)(end - start));
        if (copied == 0)
            errno = ENODATA;
        if (copied <= 0 && errno != EINTR)
            return false;
    }
    return true;
}

bool files_copy(const char *source, const char *target, uint64_t *size, struct error *err)
{
    struct stat status;
    auto_close int from = open(source, O_RDONLY | O_CLOEXEC);
    if (from < 0 || fstat(from, &status) < 0)
        return error_from_errno(err, "open %s", source);
    /* Pages that were read ahead into a hole would count as data on some file systems. */
    posix_fadvise(from, 0, 0, POSIX_FADV_RANDOM);
    auto_close int to =
        open(target, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, status.st_mode & 0666);
    if (to < 0 || ftruncate(to, status.st_size) < 0)
        return error_from_errno(err, "create %s", target);

    /* All are found first, or the copy could chase its own reading ahead to the end of the file. */
    auto_free struct range {
        off_t start, end;
    } *ranges = NULL;
    size_t count = 0;
    for (off_t start, end = 0;
         (start = lseek(from, end, SEEK_DATA)) >= 0 && (end = lseek(from, start, SEEK_HOLE)) >= 0;)
        array_append(ranges, count, ((struct range){start, end}));
    if (errno != ENXIO)
        return error_from_errno(err, "copy %s", source);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        if (!copy_range(from, to, ranges[i].start, ranges[i].end))
            return error_from_errno(err, "copy %s", source);
        total += (uint64_t)(ranges[i].end - ranges[i].start);
    }
    if (size)
        *size = total;
    return true;
}

static bool import(const char *source, const char *copy, struct error *err)
{
    if (file_exists(copy))
        return true;
    auto_free char *folder = paths_in_home("node/imported");
    auto_free char *partial = xasprintf("%s.partial", copy);
    if (folder_make(folder, 0700, err) && files_copy(source, partial, NULL, err) &&
        file_sync(partial, err) &&
        (rename(partial, copy) == 0 || error_from_errno(err, "rename %s", partial)))
        return true;
    unlink(partial);
    return false;
}

bool files_share(const char *source, const char *target, struct error *err)
{
    if (linkat(AT_FDCWD, source, AT_FDCWD, target, AT_SYMLINK_FOLLOW) == 0)
        return true;
    struct stat status;
    if ((errno != EXDEV && errno != EMLINK && errno != EPERM) || stat(source, &status) < 0)
        return error_from_errno(err, "link %s", source);

    static pthread_mutex_t importing = PTHREAD_MUTEX_INITIALIZER;
    auto_free char *copy = paths_in_home("node/imported/%jx-%jx-%jx", (uintmax_t)status.st_ino,
                                         (uintmax_t)status.st_size, (uintmax_t)status.st_mtime);
    pthread_mutex_lock(&importing);
    bool imported = import(source, copy, err);
    pthread_mutex_unlock(&importing);
    return imported && (link(copy, target) == 0 || error_from_errno(err, "link %s", copy));
}

void files_collect(void)
{
    auto_free char *folder = paths_in_home("node/imported");
    auto_closedir DIR *dir = opendir(folder);
    struct stat status;
    for (struct dirent *entry; dir && (entry = readdir(dir));)
        if (fstatat(dirfd(dir), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISREG(status.st_mode) && status.st_nlink == 1)
            unlinkat(dirfd(dir), entry->d_name, 0);
}

static bool sync_work(void *path, struct error *err)
{
    return file_sync(path, err);
}

bool files_sync(const char *path, struct error *err)
{
    return task_offload(sync_work, (void *)path, err);
}

static bool remove_work(void *path, struct error *err)
{
    return tree_remove(path, err);
}

static void remove_later(void *argument)
{
    auto_free char *path = argument;
    struct error err = {0};
    do
        task_sleep(REMOVE_RETRY_MS);
    while (!task_offload(remove_work, path, &err) && err.code == ERROR_UNAVAILABLE);
}

void files_remove(const char *path)
{
    struct error err = {0};
    if (task_offload(remove_work, (void *)path, &err))
        return;
    log_warn("%s", err.message);
    /* For lack of descriptors, of which a rename needs none. The old name may be used again. */
    char name[17];
    random_hex(name, sizeof name);
    auto_free char *aside = paths_in_home("node/scratch/%s", name);
    if (err.code == ERROR_UNAVAILABLE && task_inside() && rename(path, aside) == 0)
        task_start(remove_later, take_pointer(&aside));
}

void files_remove_partial(const char *folder)
{
    auto_closedir DIR *dir = opendir(folder);
    for (struct dirent *entry; dir && (entry = readdir(dir));)
        if (fnmatch("*.tmp-??????", entry->d_name, 0) == 0)
            unlinkat(dirfd(dir), entry->d_name, 0);
}

bool files_sweep(const char *folder, bool (*visit)(const char *name), struct error *err)
{
    auto_free char *path = paths_in_home("node/%s", folder);
    if (!folder_make(path, 0700, err))
        return false;
    auto_closedir DIR *dir = opendir(path);
    if (!dir)
        return error_from_errno(err, "list %s", path);
    for (struct dirent *entry; (entry = readdir(dir));) {
        if (entry->d_name[0] == '.' || visit(entry->d_name))
            continue;
        auto_free char *unwanted = xasprintf("%s/%s", path, entry->d_name);
        files_remove(unwanted);
    }
    return true;
}
