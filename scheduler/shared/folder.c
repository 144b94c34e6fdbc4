/* Objects as files of a folder that only the scheduler opens. */
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/bundle/manifest.h"
#include "common/config/paths.h"
#include "common/loop/task.h"
#include "scheduler/shared/claim.h"
#include "scheduler/shared/objects.h"

static char *root;

struct job {
    char *path;
    ProtobufCBinaryData object;
};

static char *open_store(const struct objects_settings *settings, struct error *err)
{
    (void)err;
    free(root);
    root = *settings->folder ? xstrdup(settings->folder) : paths_in_home("scheduler/store");
    return xstrdup(root);
}

static bool make_parent(const char *path, struct error *err)
{
    auto_free char *copy = xstrdup(path);
    const char *parent = dirname(copy);
    if (file_exists(parent))
        return true;
    if (strlen(parent) > strlen(root) && !make_parent(parent, err))
        return false;
    if (mkdir(parent, 0700) < 0 && errno != EEXIST)
        return error_from_errno(err, "make %s", parent);
    return file_sync(dirname(copy), err);
}

/* A folder that the operator named is never made: it may be a mount that is missing. */
static bool check_root(struct error *err)
{
    return objects_are_default() || access(root, X_OK) == 0 || error_from_errno(err, "open it");
}

/* One name for each object, so that what a crash leaves goes with its next write or its removal. */
static char *partial_path(const struct job *job)
{
    return xasprintf("%s.partial", job->path);
}

static bool put_work(void *argument, struct error *err)
{
    const struct job *job = argument;
    if (!check_root(err) || !make_parent(job->path, err))
        return false;
    auto_free char *partial = partial_path(job);
    auto_close int fd = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0 && file_write_all(fd, job->object.data, job->object.len) && fsync(fd) == 0 &&
        rename(partial, job->path) == 0)
        return file_sync(dirname(partial), err);
    error_format_errno(err, "write %s", job->path);
    unlink(partial);
    return false;
}

static bool find_work(void *argument, struct error *err)
{
    const struct job *job = argument;
    if (access(job->path, R_OK) == 0)
        return true;
    if (errno != ENOENT)
        return error_from_errno(err, "open %s", job->path);
    return check_root(err) && error_set(err, ERROR_NOT_FOUND, "it has no such object");
}

static bool get_work(void *argument, struct error *err)
{
    struct job *job = argument;
    if (find_work(job, err))
        job->object.data = (uint8_t *)file_read(job->path, CHUNK_OBJECT_MAX, &job->object.len, err);
    return job->object.data != NULL;
}

static bool remove_work(void *argument, struct error *err)
{
    const struct job *job = argument;
    auto_free char *partial = partial_path(job);
    unlink(partial);
    return check_root(err) && (unlink(job->path) == 0 || errno == ENOENT ||
                               error_from_errno(err, "remove %s", job->path));
}

static bool run(bool (*work)(void *argument, struct error *err), const char *key, struct job *job,
                struct error *err)
{
    job->path = xasprintf("%s/%s", root, key);
    bool done = task_offload(work, job, err);
    free(job->path);
    if (!done && err->code == ERROR_INTERNAL)
        err->code = ERROR_UNAVAILABLE;
    return done || error_prefix(err, "the store at %s", root);
}

static bool put(const char *key, ProtobufCBinaryData object, struct error *err)
{
    auto_claim struct claim *turn = claim_take("object", key);
    return run(put_work, key, &(struct job){.object = object}, err);
}

static bool get(const char *key, ProtobufCBinaryData *object, struct error *err)
{
    struct job job = {0};
    bool found = run(get_work, key, &job, err);
    *object = job.object;
    return found;
}

static bool find(const char *key, struct error *err)
{
    return run(find_work, key, &(struct job){0}, err);
}

static bool remove_object(const char *key, struct error *err)
{
    return run(remove_work, key, &(struct job){0}, err);
}

const struct object_store object_store_folder = {
    .kind = "folder",
    .open = open_store,
    .put = put,
    .get = get,
    .find = find,
    .remove = remove_object,
};
