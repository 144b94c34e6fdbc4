#include "nodelet/volume/files.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/message.h"
#include "common/base/random.h"
#include "common/base/text.h"

#define RESULT_SIZE_MAX (24 * MIB)

enum {
    /* The account `user` of our templates. */
    DEFAULT_OWNER = 1000,
    SCRATCH_NAME_SIZE = 17,
    RESOLVE_TRIES = 100,
};

/* An entry of a folder that is open. */
struct place {
    int folder;
    char path[PATH_MAX];
    const char *name; /* "." for the root */
};

static void place_close(struct place *place)
{
    close_fd(&place->folder);
}

#define auto_place auto_cleanup(place_close)

static bool failed(struct error *err, const char *action, const char *path)
{
    error_format_errno(err, "%s %s", action, path);
    if (errno == ENOENT)
        err->code = ERROR_NOT_FOUND;
    else if (errno == EEXIST || errno == EISDIR || errno == ENOTDIR)
        err->code = ERROR_CONFLICT;
    else if (errno == ELOOP || errno == ENAMETOOLONG || errno == EOPNOTSUPP)
        err->code = ERROR_INVALID;
    return false;
}

static int open_inside(const struct volume_job *job, const char *path, int flags)
{
    struct open_how how = {.flags = (uint64_t)(flags | O_CLOEXEC),
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_XDEV | RESOLVE_NO_MAGICLINKS};
    int fd = -1;
    errno = EAGAIN; /* the kernel's answer when a rename has raced with a ".." */
    for (int i = 0; i < RESOLVE_TRIES && fd < 0 && errno == EAGAIN; i++)
        fd = (int)syscall(SYS_openat2, job->root, path, &how, sizeof(how));
    return fd;
}

/* Absolute, and with no ".", ".." or empty part. */
static bool normalise(const char *given, char path[PATH_MAX])
{
    size_t length = 0;
    for (const char *part = given; *(part += strspn(part, "/"));) {
        size_t size = strcspn(part, "/");
        if (size == 2 && text_after(part, "..")) {
            while (length && path[--length] != '/')
                ;
        } else if (size > 1 || *part != '.') {
            errno = ENAMETOOLONG;
            if (!text_format(path + length, PATH_MAX - length, "/%.*s", (int)size, part))
                return false;
            length += size + 1;
        }
        part += size;
    }
    text_copy(path + length, PATH_MAX - length, length ? "" : "/");
    return true;
}

static bool place_open(const struct volume_job *job, const char *given, struct place *place,
                       struct error *err)
{
    place->folder = -1;
    if (!normalise(given, place->path))
        return failed(err, "find", given);
    const char *slash = strrchr(place->path, '/');
    auto_free char *parent = xstrndup(place->path, (size_t)(slash - place->path) + 1);
    place->name = slash[1] ? slash + 1 : ".";
    place->folder = open_inside(job, parent, O_RDONLY | O_DIRECTORY);
    return place->folder >= 0 || failed(err, "find", place->path);
}

static int64_t milliseconds(struct timespec time)
{
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

/* Returns the entry, or NULL. */
static const Cube__VolumeEntry *add_entry(struct volume_job *job, int folder, const char *name,
                                          const char *path, struct error *err)
{
    struct stat status;
    char target[PATH_MAX] = "";
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0 ||
        (S_ISLNK(status.st_mode) && readlinkat(folder, name, target, sizeof(target) - 1) < 0)) {
        failed(err, "look at", path);
        return NULL;
    }
    Cube__VolumeEntry entry = CUBE__VOLUME_ENTRY__INIT;
    entry.path = (char *)path;
    entry.target = target;
    entry.mode = status.st_mode;
    entry.uid = status.st_uid;
    entry.gid = status.st_gid;
    entry.size = status.st_size;
    entry.accessed_at = milliseconds(status.st_atim);
    entry.modified_at = milliseconds(status.st_mtim);
    entry.changed_at = milliseconds(status.st_ctim);
    job->result_size += cube__volume_entry__get_packed_size(&entry);
    if (job->result->n_entries == VOLUME_ENTRIES_MAX || job->result_size > RESULT_SIZE_MAX) {
        error_format(err, ERROR_TOO_LARGE, "the listing is over %d entries or 24 MiB",
                     VOLUME_ENTRIES_MAX);
        return NULL;
    }
    Cube__VolumeEntry *copy = message_copy(&entry);
    array_append(job->result->entries, job->result->n_entries, copy);
    return copy;
}

static bool describe(struct volume_job *job, const struct place *place, struct error *err)
{
    return add_entry(job, place->folder, place->name, place->path, err) != NULL;
}

/* Takes over `fd`. */
static bool list_folder(struct volume_job *job, int fd, const char *path, uint32_t depth,
                        struct error *err)
{
    auto_closedir DIR *entries = fd < 0 ? NULL : fdopendir(fd);
    if (!entries) {
        close_fd(&fd);
        return failed(err, "list", path);
    }
    for (const struct dirent *found; (found = readdir(entries));) {
        const char *name = found->d_name;
        if (text_equal(name, ".") || text_equal(name, ".."))
            continue;
        auto_free char *child = xasprintf("%s/%s", path[1] ? path : "", name);
        const Cube__VolumeEntry *entry = add_entry(job, fd, name, child, err);
        bool listed = entry != NULL;
        if (entry && depth > 1 && S_ISDIR(entry->mode))
            listed = list_folder(job, openat(fd, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), child,
                                 depth - 1, err);
        /* What a sandbox removes meanwhile is simply not there. */
        if (!listed && err->code != ERROR_NOT_FOUND)
            return false;
    }
    return true;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp((*(Cube__VolumeEntry *const *)a)->path, (*(Cube__VolumeEntry *const *)b)->path);
}

static bool list(struct volume_job *job, const struct place *place, struct error *err)
{
    if (!list_folder(job, open_inside(job, place->path, O_RDONLY | O_DIRECTORY), place->path,
                     job->operation->depth, err))
        return false;
    if (job->result->n_entries)
        qsort(job->result->entries, job->result->n_entries, sizeof(void *), compare_paths);
    return true;
}

/* `fd` may be O_PATH. A value of -1 stays as it is. */
static bool set_attributes(int fd, int64_t uid, int64_t gid, int64_t mode)
{
    auto_free char *self = xasprintf("/proc/self/fd/%d", fd);
    return ((uid < 0 && gid < 0) || fchownat(fd, "", (uid_t)uid, (gid_t)gid, AT_EMPTY_PATH) == 0) &&
           (mode < 0 || chmod(self, (mode_t)mode) == 0);
}

static bool set_first_attributes(int fd, const Cube__VolumeOperation *operation, mode_t mode)
{
    return set_attributes(fd, operation->uid < 0 ? DEFAULT_OWNER : operation->uid,
                          operation->gid < 0 ? DEFAULT_OWNER : operation->gid,
                          operation->mode < 0 ? mode : operation->mode);
}

static bool update(struct volume_job *job, const struct place *place, struct error *err)
{
    const Cube__VolumeOperation *operation = job->operation;
    auto_close int fd = open_inside(job, place->path, O_PATH);
    if (fd < 0 || !set_attributes(fd, operation->uid, operation->gid, operation->mode) ||
        syncfs(job->root) < 0)
        return failed(err, "change", place->path);
    return add_entry(job, fd, "", place->path, err) != NULL;
}

static bool make_one_folder(const struct volume_job *job, const struct place *place,
                            struct error *err)
{
    if (mkdirat(place->folder, place->name, 0700) < 0) {
        bool tolerated = errno == EEXIST && job->operation->force;
        auto_close int existing =
            tolerated ? open_inside(job, place->path, O_PATH | O_DIRECTORY) : -1;
        return existing >= 0 || failed(err, "make", place->path);
    }
    auto_close int fd = openat(place->folder, place->name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return (fd >= 0 && set_first_attributes(fd, job->operation, 0755) && fsync(fd) == 0) ||
           failed(err, "make", place->path);
}

static bool make_parents(const struct volume_job *job, struct error *err)
{
    char path[PATH_MAX];
    if (!normalise(job->operation->path, path))
        return failed(err, "find", job->operation->path);
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        auto_free char *parent = xstrndup(path, (size_t)(slash - path));
        auto_place struct place place;
        if (!place_open(job, parent, &place, err) || !make_one_folder(job, &place, err))
            return false;
    }
    return true;
}

static bool make_folder(struct volume_job *job, const struct place *place, struct error *err)
{
    return make_one_folder(job, place, err) && describe(job, place, err);
}

static bool remove_path(struct volume_job *job, const struct place *place, struct error *err)
{
    if (text_equal(place->name, "."))
        return error_set(err, ERROR_INVALID, "the root of a volume cannot be removed");
    /* A tree is taken out of the sandboxes' sight first, so that it goes all at once. */
    char name[SCRATCH_NAME_SIZE];
    random_hex(name, sizeof(name));
    if (renameat(place->folder, place->name, job->scratch, name) < 0)
        return failed(err, "remove", place->path);
    auto_free char *moved = xasprintf("/proc/self/fd/%d/%s", job->scratch, name);
    return tree_remove(moved, err) &&
           (fsync(place->folder) == 0 || failed(err, "remove", place->path));
}

static bool begin_read(struct volume_job *job, const struct place *place, struct error *err)
{
    /* Opened for real only once it is known to be no pipe or device. */
    auto_close int found = open_inside(job, place->path, O_PATH);
    const Cube__VolumeEntry *entry = found < 0 ? NULL : add_entry(job, found, "", place->path, err);
    if (!entry)
        return failed(err, "read", place->path);
    if (!S_ISREG(entry->mode))
        return error_set(err, ERROR_INVALID, "%s is not a file", place->path);
    auto_free char *self = xasprintf("/proc/self/fd/%d", found);
    job->file = open(self, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return job->file >= 0 || failed(err, "read", place->path);
}

static bool begin_write(struct volume_job *job, const struct place *place, struct error *err)
{
    struct stat status;
    if (fstatat(place->folder, place->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        (S_ISDIR(status.st_mode) || !job->operation->force)) {
        errno = S_ISDIR(status.st_mode) ? EISDIR : EEXIST;
        return failed(err, "write", place->path);
    }
    job->file = openat(job->scratch, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    return job->file >= 0 || failed(err, "write", place->path);
}

bool volume_files_begin(void *argument, struct error *err)
{
    static bool (*const steps[])(struct volume_job *, const struct place *, struct error *) = {
        [CUBE__VOLUME_OPERATION__KIND__STAT] = describe,
        [CUBE__VOLUME_OPERATION__KIND__LIST] = list,
        [CUBE__VOLUME_OPERATION__KIND__MAKE_FOLDER] = make_folder,
        [CUBE__VOLUME_OPERATION__KIND__UPDATE] = update,
        [CUBE__VOLUME_OPERATION__KIND__REMOVE] = remove_path,
        [CUBE__VOLUME_OPERATION__KIND__READ] = begin_read,
        [CUBE__VOLUME_OPERATION__KIND__WRITE] = begin_write,
    };
    struct volume_job *job = argument;
    const Cube__VolumeOperation *operation = job->operation;
    if ((unsigned)operation->kind >= ARRAY_SIZE(steps))
        return error_set(err, ERROR_UNSUPPORTED, "unknown volume operation %d", operation->kind);
    if (steps[operation->kind] == make_folder && operation->force && !make_parents(job, err))
        return false;
    auto_place struct place place;
    return place_open(job, operation->path, &place, err) &&
           steps[operation->kind](job, &place, err);
}

bool volume_files_commit(void *argument, struct error *err)
{
    struct volume_job *job = argument;
    auto_place struct place place;
    if (!place_open(job, job->operation->path, &place, err))
        return false;
    char name[SCRATCH_NAME_SIZE];
    random_hex(name, sizeof(name));
    if (!set_first_attributes(job->file, job->operation, 0644) || fsync(job->file) < 0 ||
        linkat(job->file, "", job->scratch, name, AT_EMPTY_PATH) < 0 ||
        renameat2(job->scratch, name, place.folder, place.name,
                  job->operation->force ? 0 : RENAME_NOREPLACE) < 0 ||
        fsync(place.folder) < 0) {
        failed(err, "write", place.path);
        unlinkat(job->scratch, name, 0);
        return false;
    }
    return add_entry(job, job->file, "", place.path, err) != NULL;
}
