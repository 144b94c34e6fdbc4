#include "cubectl/backup/restore.h"

#include <libgen.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/daemon.h"
#include "cubectl/backup/bundle.h"

/* Makes a private folder from a name that ends in XXXXXX, which it takes. */
static char *make_scratch(char *pattern, struct error *err)
{
    auto_free char *folder = pattern;
    if (mkdtemp(folder))
        return take_pointer(&folder);
    error_format_errno(err, "make %s", folder);
    return NULL;
}

json_t *restore_check(const char *path, struct error *err)
{
    const char *temporary = getenv("TMPDIR");
    auto_free char *folder = make_scratch(
        xasprintf("%s/cubicle-XXXXXX", text_empty(temporary) ? "/var/tmp" : temporary), err);
    json_t *manifest = folder ? bundle_read(path, folder, err) : NULL;
    if (folder)
        tree_remove(folder, NULL);
    return manifest;
}

/* Moves `name` from one tree to another, durably. A missing one is a success. */
static bool move(const char *from, const char *to, const char *name, struct error *err)
{
    auto_free char *source = xasprintf("%s/%s", from, name), *target = xasprintf("%s/%s", to, name);
    auto_free char *copy = xstrdup(target);
    struct stat status;
    if (lstat(source, &status) < 0 && errno == ENOENT)
        return true;
    const char *parent = dirname(copy);
    if (!folder_make(parent, text_after(name, "tls/") ? 0755 : 0700, err))
        return false;
    /* A daemon's folder may be a file system of its own. */
    if (rename(source, target) < 0) {
        if (errno != EXDEV)
            return error_from_errno(err, "move %s", source);
        if (!file_link_or_copy(source, target, err) || !tree_remove(source, err))
            return false;
        if (chmod(target, status.st_mode & 0666) < 0)
            return error_from_errno(err, "protect %s", target);
    }
    return file_sync(parent, err);
}

/* The settings belong to the machine, and a link is the operator's. */
static bool stays(const char *name)
{
    auto_free char *path = paths_in_home("%s", name);
    struct stat status;
    return lstat(path, &status) == 0 &&
           (S_ISLNK(status.st_mode) || text_equal(name, "cubicle.conf"));
}

/* The database leaves first and arrives last, so it never lies beside another's log or keys. */
static bool swap_in(json_t *files, const char *staged, const char *aside, struct error *err)
{
    const char *home = paths_home();
    if (!move(home, aside, BUNDLE_DATABASE, err) ||
        !move(home, aside, BUNDLE_DATABASE "-wal", err) ||
        !move(home, aside, BUNDLE_DATABASE "-shm", err))
        return false;
    const char *name;
    json_t *entry;
    json_object_foreach (files, name, entry) {
        if (!text_equal(name, BUNDLE_DATABASE) && !stays(name) &&
            !(move(home, aside, name, err) && move(staged, home, name, err)))
            return false;
    }
    return move(staged, home, BUNDLE_DATABASE, err);
}

static bool check_home(bool replace, struct error *err)
{
    auto_free char *database = paths_in_home(BUNDLE_DATABASE);
    pid_t scheduler = daemon_running("cube-scheduler");
    if (scheduler)
        return error_set(err, ERROR_CONFLICT,
                         "cube-scheduler is running, as process %d: stop it first", scheduler);
    if (!replace && file_exists(database))
        return error_set(err, ERROR_EXISTS, "%s exists: give --replace to move it aside", database);
    return folder_make(paths_home(), 0711, err);
}

/* The database of an earlier release may not have the table. */
static bool change_table(sqlite3 *database, const char *table, const char *statement)
{
    int found =
        sqlite3_table_column_metadata(database, NULL, table, NULL, NULL, NULL, NULL, NULL, NULL);
    return found == SQLITE_ERROR ||
           sqlite3_exec(database, statement, NULL, NULL, NULL) == SQLITE_OK;
}

/* With no history, the scheduler holds every node that has something which the database lacks. The
 * store may have collected what it had, so no node's copy is dropped until that has been checked.
 */
static bool forget_history(const char *staged, struct error *err)
{
    auto_free char *path = xasprintf("%s/" BUNDLE_DATABASE, staged);
    sqlite3 *database;
    bool ok = sqlite3_open_v2(path, &database, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK &&
              change_table(database, "history", "DELETE FROM history") &&
              change_table(database, "bundles", "UPDATE bundles SET sent = 0");
    if (!ok)
        error_format(err, ERROR_CORRUPT, "the backup's database: %s", sqlite3_errmsg(database));
    sqlite3_close(database);
    return ok;
}

static bool install(json_t *manifest, const char *staged, bool replace, struct error *err)
{
    /* Unpacking took time. */
    auto_free char *aside =
        check_home(replace, err) ? make_scratch(paths_in_home("replaced-XXXXXX"), err) : NULL;
    if (!aside)
        return false;
    if (!swap_in(json_object_get(manifest, "files"), staged, aside, err))
        return error_prefix(err, "the restore is half done, and what it replaced is in %s", aside);
    if (rmdir(aside) < 0)
        json_object_set_new(manifest, "replaced", json_text(aside));
    return true;
}

json_t *restore_apply(const char *path, bool replace, struct error *err)
{
    auto_free char *staged =
        check_home(replace, err) ? make_scratch(paths_in_home("restore-XXXXXX"), err) : NULL;
    if (!staged)
        return NULL;
    auto_json json_t *manifest = bundle_read(path, staged, err);
    bool installed =
        manifest && forget_history(staged, err) && install(manifest, staged, replace, err);
    tree_remove(staged, NULL);
    return installed ? take_pointer(&manifest) : NULL;
}
