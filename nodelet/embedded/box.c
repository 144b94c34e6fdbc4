#include "nodelet/embedded/box.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/process.h"
#include "nodelet/checkpoint/checkpoint.h"
#include "nodelet/embedded/home.h"
#include "nodelet/embedded/options.h"
#include "nodelet/machine/files.h"
#include "nodelet/machine/stored.h"

enum {
    BOX_VERSION = 1,
    /* A run whose caller was killed needs a moment to end. */
    LOCK_PATIENCE_MS = 2000,
    LOCK_PAUSE_MS = 10,
};

static char *folder_of(const char *name)
{
    return paths_in_home("boxes/%s", name);
}

static Cube__StoredBox *load_record(const char *folder, struct error *err)
{
    auto_message Cube__StoredBox *record =
        stored_load(folder, "record", &cube__stored_box__descriptor, err);
    if (!record)
        err->code = ERROR_CORRUPT;
    else if (record->version != BOX_VERSION)
        error_format(err, ERROR_CORRUPT, "%s has format version %u, and this release reads %d",
                     folder, record->version, BOX_VERSION);
    else if (!record->manifest || !record->manifest->resources ||
             !text_is_name(record->key, NAME_MAX))
        error_format(err, ERROR_CORRUPT, "the record in %s is incomplete", folder);
    else
        return take_pointer(&record);
    return NULL;
}

/* The folder may have been removed, or replaced, between the opening and the locking. */
static bool is_still_there(const struct box *box)
{
    struct stat locked, named;
    return fstat(box->lock, &locked) == 0 && stat(box->folder, &named) == 0 &&
           locked.st_ino == named.st_ino;
}

static bool lock(struct box *box, const char *name, struct error *err)
{
    if (!options_check_box_name(name, err))
        return false;
    box->folder = folder_of(name);
    int64_t deadline = deadline_after(LOCK_PATIENCE_MS * time_scale());
    for (;; task_sleep(LOCK_PAUSE_MS)) {
        close_fd(&box->lock);
        box->lock = open(box->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (box->lock < 0 && errno == ENOENT)
            return error_set(err, ERROR_NOT_FOUND, "there is no box named %s", name);
        bool locked = box->lock >= 0 && flock(box->lock, LOCK_EX | LOCK_NB) == 0;
        if (!locked && errno != EWOULDBLOCK)
            return error_from_errno(err, "lock %s", box->folder);
        if (locked && is_still_there(box))
            return true;
        if (deadline_left(deadline) == 0)
            return error_set(err, ERROR_CONFLICT, "the box %s is in use", name);
    }
}

bool box_open(struct box *box, const char *name, struct error *err)
{
    return lock(box, name, err) && (box->record = load_record(box->folder, err));
}

void box_close(struct box *box)
{
    close_fd(&box->lock);
    free(box->folder);
    message_free(box->record);
    *box = BOX_CLOSED;
}

/* Gives a finished folder its name. */
static bool publish(const char *draft, const char *name, Cube__StoredBox *record, struct error *err)
{
    auto_free char *boxes = folder_of("");
    auto_free char *folder = folder_of(name);
    record->version = BOX_VERSION;
    record->created_ms = clock_wall_ms();
    if (!stored_save(draft, "record", record, STORED_DURABLE, err) ||
        !folder_make(boxes, 0700, err))
        return false;
    if (rename(draft, folder) == 0)
        return files_sync(boxes, err);
    if (errno == ENOTEMPTY || errno == EEXIST)
        return error_set(err, ERROR_EXISTS, "there is a box named %s already", name);
    return error_from_errno(err, "make %s", folder);
}

bool box_create(struct box *box, const char *name, Cube__StoredBox *record, struct error *err)
{
    box_close(box);
    auto_free char *draft = home_make_scratch(err);
    /* If another run has just made it, that is the box. */
    return draft && (publish(draft, name, record, err) || err->code == ERROR_EXISTS) &&
           box_open(box, name, err);
}

char *box_disk(const struct box *box)
{
    auto_free char *disk = xasprintf("%s/disk", box->folder);
    return file_exists(disk) ? take_pointer(&disk) : NULL;
}

bool box_save_disk(const struct box *box, struct machine *machine, struct error *err)
{
    auto_free char *disk = xasprintf("%s/disk", box->folder);
    auto_free char *scratch = home_make_scratch(err);
    if (!scratch)
        return false;
    auto_free char *draft = xasprintf("%s/disk", scratch);
    const struct checkpoint_request request = {
        .folder = draft, .files_only = true, .stay_stopped = true};
    auto_message Cube__StoredCheckpoint *saved =
        checkpoint_save(machine, &(Cube__StoredLaunch)CUBE__STORED_LAUNCH__INIT, &request, err);
    if (!saved)
        return false;
    if (renameat2(AT_FDCWD, draft, AT_FDCWD, disk, file_exists(disk) ? RENAME_EXCHANGE : 0) < 0)
        return error_from_errno(err, "replace %s", disk);
    if (!files_sync(box->folder, err))
        return false;
    files_remove(scratch);
    return true;
}

static bool is_locked(const char *folder)
{
    auto_close int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0;
}

/* `visit` gets NULL for a record that cannot be read. */
static void each_box(void (*visit)(const char *name, const Cube__StoredBox *record, void *context),
                     void *context)
{
    auto_free char *boxes = folder_of("");
    auto_free struct dirent **entries = NULL;
    int count = scandir(boxes, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        auto_free struct dirent *entry = entries[i];
        if (!text_is_name(entry->d_name, BOX_NAME_MAX))
            continue;
        auto_free char *folder = folder_of(entry->d_name);
        auto_message Cube__StoredBox *record = load_record(folder, &(struct error){0});
        visit(entry->d_name, record, context);
    }
}

static void list_one(const char *name, const Cube__StoredBox *record, void *context)
{
    Cube__EmbeddedReply *reply = context;
    auto_free char *folder = folder_of(name);
    Cube__EmbeddedBox row = CUBE__EMBEDDED_BOX__INIT;
    row.name = (char *)name;
    row.running = is_locked(folder);
    if (record) {
        row.source = record->source;
        row.backend = record->backend;
        row.created_ms = record->created_ms;
    }
    array_append(reply->boxes, reply->n_boxes, message_copy(&row));
}

Cube__EmbeddedReply *box_list(void)
{
    Cube__EmbeddedReply *reply = xnew(Cube__EmbeddedReply);
    cube__embedded_reply__init(reply);
    each_box(list_one, reply);
    return reply;
}

static void check_use(const char *name, const Cube__StoredBox *record, void *context)
{
    (void)name;
    const char **unused = context;
    if (*unused && (!record || text_equal(record->key, *unused)))
        *unused = NULL;
}

bool box_uses_root(const char *key)
{
    each_box(check_use, &key);
    return key == NULL;
}

/* A microVM's files never change, so its copy is links. For a container's, cp is made to fail
 * rather than lose the attributes that say which of the image's folders were replaced. */
static bool copy_files(const struct box *box, const char *draft, struct error *err)
{
    bool sealed = text_equal(box->record->backend, "microvm");
    auto_free char *files = xasprintf("%s/%s", box->folder, sealed ? "disk" : "upper");
    const char *way = sealed ? "--link" : "--preserve=xattr";
    return !file_exists(files) ||
           (process_run(ARGV("cp", "--archive", "--reflink=auto", way, "--", files, draft), NULL,
                        TASK_FOREVER, NULL, err) &&
            process_run(ARGV("sync", "--file-system", "--", draft), NULL, TASK_FOREVER, NULL, err));
}

bool box_copy(const char *from, const char *to, struct error *err)
{
    auto_cleanup(box_close) struct box box = BOX_CLOSED;
    if (!options_check_box_name(to, err) || !box_open(&box, from, err))
        return false;
    auto_free char *target = folder_of(to);
    if (file_exists(target))
        return error_set(err, ERROR_EXISTS, "there is a box named %s already", to);
    auto_free char *draft = home_make_scratch(err);
    if (!draft)
        return false;
    bool copied = copy_files(&box, draft, err) && publish(draft, to, box.record, err);
    files_remove(draft);
    return copied;
}

bool box_remove(const char *name, struct error *err)
{
    auto_cleanup(box_close) struct box box = BOX_CLOSED;
    return lock(&box, name, err) && home_discard(box.folder, err);
}
