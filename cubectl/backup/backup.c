#include "cubectl/backup/backup.h"

#include <fcntl.h>
#include <libgen.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "cubectl/backup/bundle.h"

enum {
    BUSY_TIMEOUT_MS = 30000
};

struct members {
    struct bundle_member *list;
    size_t count;
};

static void members_clear(struct members *members)
{
    for (size_t i = 0; i < members->count; i++) {
        free(members->list[i].name);
        close(members->list[i].fd);
    }
    free(members->list);
}

static void cleanup_database(sqlite3 **database)
{
    sqlite3_close(*database);
}

#define auto_database auto_cleanup(cleanup_database)

static int note_verdict(void *err, int count, char **values, char **names)
{
    (void)count, (void)names;
    return !text_equal(values[0], "ok") &&
           !error_set(err, ERROR_CORRUPT, "the database is damaged: %s", values[0]);
}

/* In one step, which is one read transaction: the scheduler's writes go on beside it. */
static bool copy_database(const char *from, const char *to, struct error *err)
{
    auto_database sqlite3 *source = NULL, *copy = NULL;
    if (sqlite3_open_v2(from, &source, SQLITE_OPEN_READONLY, NULL) != SQLITE_OK)
        return error_set(err, ERROR_INTERNAL, "open %s: %s", from, sqlite3_errmsg(source));
    sqlite3_busy_timeout(source, BUSY_TIMEOUT_MS);
    sqlite3_backup *backup = sqlite3_open(to, &copy) == SQLITE_OK
                                 ? sqlite3_backup_init(copy, "main", source, "main")
                                 : NULL;
    int status = backup ? sqlite3_backup_step(backup, -1) : sqlite3_errcode(copy);
    sqlite3_backup_finish(backup);
    if (status == SQLITE_DONE)
        status = sqlite3_exec(copy, "PRAGMA journal_mode = DELETE", NULL, NULL, NULL);
    if (status == SQLITE_OK)
        status = sqlite3_exec(copy, "PRAGMA quick_check(1)", note_verdict, err, NULL);
    return status == SQLITE_OK ||
           (status != SQLITE_ABORT &&
            error_set(err, ERROR_INTERNAL, "copy %s: %s", from, sqlite3_errstr(status)));
}

/* Passes over what is missing or is no regular file. */
static bool add_file(struct members *members, const char *name, const char *path, int flags,
                     struct error *err)
{
    auto_close int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | flags);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT || errno == ELOOP || errno == ENXIO ||
               error_from_errno(err, "open %s", path);
    if (S_ISREG(status.st_mode))
        array_append(members->list, members->count,
                     ((struct bundle_member){xstrdup(name), take_fd(&fd)}));
    return true;
}

/* A daemon can write here, so no link is followed. */
static bool add_folder(struct members *members, const char *folder, struct error *err)
{
    auto_free char *place = paths_in_home("%s", folder);
    auto_closedir DIR *listing = opendir(place);
    if (!listing)
        return errno == ENOENT || error_from_errno(err, "list %s", place);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        auto_free char *name = xasprintf("%s/%s", folder, entry->d_name);
        auto_free char *path = paths_in_home("%s", name);
        if (text_is_name(entry->d_name, NAME_MAX) && !text_after(name, BUNDLE_DATABASE) &&
            !add_file(members, name, path, O_NOFOLLOW, err))
            return false;
    }
    return true;
}

/* The database comes first: any key that it needs was on disk before it needed it. */
static bool gather(struct members *members, const char *scratch, struct error *err)
{
    auto_free char *database = paths_in_home(BUNDLE_DATABASE);
    auto_free char *copy = xasprintf("%s/cubicle.db", scratch);
    if (access(database, R_OK) < 0)
        return error_from_errno(err, "a backup is made as root on the scheduler's machine: %s",
                                database);
    if (!copy_database(database, copy, err))
        return false;
    if (chmod(copy, 0600) < 0)
        return error_from_errno(err, "protect %s", copy);
    bool ok = add_file(members, BUNDLE_DATABASE, copy, 0, err);
    for (const char *const *folder = bundle_folders; ok && *folder; folder++)
        ok = add_folder(members, *folder, err);
    for (const char *const *name = bundle_files; ok && *name; name++) {
        auto_free char *path = paths_in_home("%s", *name);
        ok = add_file(members, *name, path, 0, err);
    }
    return ok;
}

static json_t *write_through(const char *scratch, const char *path, struct error *err)
{
    auto_cleanup(members_clear) struct members members = {0};
    if (!gather(&members, scratch, err))
        return NULL;
    auto_free char *partial = xasprintf("%s/backup", scratch), *parent = xstrdup(path);
    auto_close int fd = open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    auto_json json_t *manifest = NULL;
    if (fd >= 0 && !(manifest = bundle_write(fd, members.list, members.count, err)))
        return NULL;
    if (fd < 0 || fsync(fd) < 0 || rename(partial, path) < 0) {
        error_format_errno(err, "write %s", path);
        return NULL;
    }
    return file_sync(dirname(parent), err) ? take_pointer(&manifest) : NULL;
}

json_t *backup_write(const char *path, struct error *err)
{
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        error_format(err, ERROR_INVALID, "%s exists and is not a regular file", path);
        return NULL;
    }
    auto_free char *scratch = xasprintf("%s.XXXXXX", path);
    if (!mkdtemp(scratch)) {
        error_format_errno(err, "write %s", path);
        return NULL;
    }
    json_t *manifest = write_through(scratch, path, err);
    tree_remove(scratch, NULL);
    /* The scheduler's metrics show this file's time. */
    auto_free char *stamp = paths_in_home("last-backup");
    if (manifest)
        file_replace_volatile(stamp, "", 0, 0644, NULL);
    return manifest;
}
