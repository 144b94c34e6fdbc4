#include "vswitch/audit/journal.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/task.h"
#include "common/net/settings.h"

#define FOLDER "vswitch/audit-v1"

struct batch {
    char *folder, *path, *lines;
    size_t size;
};

static struct table pending;    /* of struct batch, by path */
static struct task_mutex files; /* held while a worker uses them */

static char *path_of(const char *team, const char *sandbox)
{
    return paths_in_home(FOLDER "/%s/%s.jsonl", team, sandbox);
}

bool journal_append(const char *team, const char *sandbox, const Cube__NetworkRecord *record)
{
    auto_free char *path = path_of(team, sandbox);
    struct batch *batch = table_get(&pending, path);
    if (!batch) {
        batch = xnew(struct batch);
        batch->folder = paths_in_home(FOLDER "/%s", team);
        batch->path = xstrdup(path);
        table_put(&pending, path, batch);
    }
    if (batch->size >= JOURNAL_PENDING_MAX)
        return false;
    auto_json json_t *object = network_record_to_json(record);
    auto_free char *line = json_dumps(object, JSON_COMPACT);
    if (!line)
        return false;
    size_t length = strlen(line);
    batch->lines = xreallocarray(batch->lines, batch->size + length + 1, 1);
    memcpy(batch->lines + batch->size, line, length + 1);
    batch->size += length + 1;
    batch->lines[batch->size - 1] = '\n';
    return true;
}

static void free_batch(void *value)
{
    struct batch *batch = value;
    free(batch->folder);
    free(batch->path);
    free(batch->lines);
    free(batch);
}

static bool write_batch(const struct batch *batch, struct error *err)
{
    struct stat status;
    if (stat(batch->path, &status) < 0) {
        if (!folder_make(batch->folder, 0700, err))
            return false;
    } else if ((size_t)status.st_size + batch->size > JOURNAL_FILE_MAX) {
        auto_free char *older = xasprintf("%s.1", batch->path);
        if (rename(batch->path, older) < 0)
            return error_from_errno(err, "rotate %s", batch->path);
    }
    auto_close int fd = open(batch->path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    return (fd >= 0 && file_write_all(fd, batch->lines, batch->size)) ||
           error_from_errno(err, "append to %s", batch->path);
}

static bool write_batches(void *argument, struct error *err)
{
    bool ok = true;
    struct batch *batch;
    table_foreach (batch, (struct table *)argument)
        ok = write_batch(batch, err) && ok;
    return ok;
}

void journal_flush(void)
{
    task_mutex_hold(&files);
    struct table taken = pending;
    pending = (struct table){0};
    struct error err;
    if (taken.count > 0 && !task_offload(write_batches, &taken, &err))
        log_error("audit records were lost: %s", err.message);
    table_clear(&taken, free_batch);
}

struct reading {
    const char *path;
    size_t limit;
    json_t *newest_first;
};

static bool read_backwards(const char *path, struct reading *reading, struct error *err)
{
    if (json_array_size(reading->newest_first) >= reading->limit || !file_exists(path))
        return true;
    size_t end;
    auto_free char *text = file_read(path, JOURNAL_FILE_MAX + JOURNAL_PENDING_MAX, &end, err);
    if (!text)
        return false;
    while (end > 0 && json_array_size(reading->newest_first) < reading->limit) {
        const char *before = memrchr(text, '\n', end - 1);
        size_t start = before ? (size_t)(before - text) + 1 : 0;
        /* A line that a crash cut short is passed over. */
        json_t *record = json_loadb(text + start, end - start, 0, NULL);
        if (record)
            json_array_append_new(reading->newest_first, record);
        end = start;
    }
    return true;
}

static bool read_files(void *argument, struct error *err)
{
    struct reading *reading = argument;
    auto_free char *older = xasprintf("%s.1", reading->path);
    return read_backwards(reading->path, reading, err) && read_backwards(older, reading, err);
}

json_t *journal_read(const char *team, const char *sandbox, size_t limit, struct error *err)
{
    journal_flush();
    task_mutex_hold(&files);
    auto_free char *path = path_of(team, sandbox);
    auto_json json_t *newest_first = json_array();
    if (!task_offload(read_files, &(struct reading){path, limit, newest_first}, err))
        return NULL;
    json_t *records = json_array();
    for (size_t i = json_array_size(newest_first); i > 0; i--)
        json_array_append(records, json_array_get(newest_first, i - 1));
    return records;
}

struct stored_file {
    char *name;
    int64_t changed, size;
};

static int compare_ages(const void *a, const void *b)
{
    const struct stored_file *left = a, *right = b;
    return (left->changed < right->changed) - (left->changed > right->changed);
}

static void expire_team(const char *path)
{
    auto_closedir DIR *folder = opendir(path);
    auto_free struct stored_file *found = NULL;
    size_t count = 0;
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        struct stat status;
        if (fstatat(dirfd(folder), entry->d_name, &status, 0) < 0 || !S_ISREG(status.st_mode))
            continue;
        struct stored_file file = {xstrdup(entry->d_name), status.st_mtime, status.st_blocks * 512};
        array_append(found, count, file);
    }
    if (count == 0)
        return;
    qsort(found, count, sizeof(*found), compare_ages);
    int64_t oldest = clock_wall_ms() / 1000 - network_settings()->audit_days * 24 * 3600, total = 0;
    for (size_t i = 0; i < count; i++) {
        total += found[i].size;
        if (found[i].changed < oldest || total > JOURNAL_TEAM_MAX)
            unlinkat(dirfd(folder), found[i].name, 0);
        free(found[i].name);
    }
}

static bool expire_teams(void *unused, struct error *err)
{
    (void)unused;
    (void)err;
    auto_free char *path = paths_in_home(FOLDER);
    auto_closedir DIR *teams = opendir(path);
    for (struct dirent *entry; teams && (entry = readdir(teams));) {
        auto_free char *team = xasprintf("%s/%s", path, entry->d_name);
        if (entry->d_name[0] != '.')
            expire_team(team);
    }
    return true;
}

void journal_expire(void)
{
    task_mutex_hold(&files);
    task_offload(expire_teams, NULL, &(struct error){0});
}
