#include "nodelet/checkpoint/checkpoint.h"

#include <fcntl.h>
#include <libgen.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "common/config/paths.h"
#include "nodelet/machine/files.h"
#include "nodelet/machine/stored.h"

enum {
    SYNC_TIMEOUT_MS = 60000
};

static struct task_group discarding;

static char *scratch_path(void)
{
    char name[17];
    random_id(name, sizeof name);
    return paths_in_home("node/scratch/%s", name);
}

static bool keep_none(const char *name)
{
    (void)name;
    return false;
}

bool checkpoint_setup(struct error *err)
{
    auto_free char *named = paths_in_home("node/checkpoints");
    return folder_make(named, 0700, err) && files_sweep("scratch", keep_none, err);
}

/* A guest with its own kernel holds writes in its own cache, which is lost with its memory. */
static bool save_machine(struct machine *machine, const struct checkpoint_request *request,
                         uint64_t *size, struct error *err)
{
    const struct backend *backend = machine->backend;
    if (backend->shares_kernel || !request->files_only)
        return backend->checkpoint(machine, request, size, err);

    int64_t timeout_ms = SYNC_TIMEOUT_MS * time_scale();
    Cube__AgentSync sync = CUBE__AGENT_SYNC__INIT;
    sync.freeze = true;
    return channel_call(machine->channel, "Sync", &sync, NULL, timeout_ms, err) &&
           backend->checkpoint(machine, request, size, err);
}

static void thaw_disk(const struct machine *machine, const struct checkpoint_request *request)
{
    struct error err = {0};
    if (!machine->backend->shares_kernel && request->files_only &&
        !channel_call(machine->channel, "Thaw", NULL, NULL, SYNC_TIMEOUT_MS * time_scale(), &err))
        log_warn("machine %s: %s", machine->id, err.message);
}

void checkpoint_abandon(struct machine *machine, const struct checkpoint_request *request)
{
    struct error err = {0};
    if (!machine->backend->proceed(machine, &err))
        log_warn("machine %s: %s", machine->id, err.message);
    thaw_disk(machine, request);
}

static bool publish(const char *scratch, const char *folder, struct error *err)
{
    auto_free char *parent = xstrdup(folder);
    if (renameat2(AT_FDCWD, scratch, AT_FDCWD, folder, RENAME_NOREPLACE) < 0)
        return error_from_errno(err, "make %s", folder);
    if (files_sync(dirname(parent), err))
        return true;
    checkpoint_discard(folder);
    return false;
}

static bool measure(const struct backend *backend, const char *folder,
                    Cube__StoredCheckpoint *manifest, struct error *err)
{
    manifest->held_bytes = manifest->size_bytes;
    return !backend->measure || backend->measure(folder, &manifest->held_bytes, err);
}

Cube__StoredCheckpoint *checkpoint_save(struct machine *machine, const Cube__StoredLaunch *launch,
                                        const struct checkpoint_request *request, struct error *err)
{
    const struct backend *backend = machine->backend;
    auto_free char *scratch = scratch_path();
    struct checkpoint_request staged = *request;
    staged.folder = scratch;

    Cube__NodeResources resources = machine_resources_to_message(&machine->resources);
    Cube__StoredCheckpoint manifest = CUBE__STORED_CHECKPOINT__INIT;
    manifest.backend = (char *)backend->name;
    manifest.resources = &resources;
    manifest.launch = (Cube__StoredLaunch *)launch;

    bool saved = folder_make(scratch, 0700, err) &&
                 save_machine(machine, &staged, &manifest.size_bytes, err);
    manifest.has_memory = backend->has_memory ? backend->has_memory(scratch)
                                              : backend->keeps_memory && !request->files_only;
    /* Saving the manifest durably also syncs the folder. */
    saved = saved && measure(backend, scratch, &manifest, err) &&
            stored_save(scratch, "manifest", &manifest, STORED_DURABLE, err) &&
            publish(scratch, request->folder, err);
    if (!saved) {
        checkpoint_abandon(machine, request);
        files_remove(scratch);
        return NULL;
    }
    if (!request->stay_stopped)
        thaw_disk(machine, request);
    return message_copy(&manifest);
}

Cube__StoredCheckpoint *checkpoint_load(const char *folder, struct error *err)
{
    if (!file_exists(folder)) {
        error_format(err, ERROR_NOT_FOUND, "the node has no such checkpoint");
        return NULL;
    }
    auto_message Cube__StoredCheckpoint *manifest =
        stored_load(folder, "manifest", &cube__stored_checkpoint__descriptor, err);
    if (!manifest)
        return NULL;
    if (!manifest->launch || !manifest->resources) {
        error_format(err, ERROR_CORRUPT, "the manifest in %s is not whole", folder);
        return NULL;
    }
    if (!backend_find(manifest->backend, NULL)) {
        error_format(err, ERROR_CONFLICT, "it was saved by the %s backend, and this node runs %s",
                     manifest->backend, backend_offered(0)->name);
        return NULL;
    }
    return take_pointer(&manifest);
}

struct machine *checkpoint_start(const char *folder, const Cube__StoredCheckpoint *manifest,
                                 struct error *err)
{
    struct machine_resources resources = machine_resources_from_message(manifest->resources);
    struct machine_source source = {backend_named(manifest->backend), .checkpoint = folder};
    struct machine *machine = machine_create(&source, &resources, err);
    if (!machine && !file_exists(folder))
        error_format(err, ERROR_NOT_FOUND, "the checkpoint has been deleted");
    return machine;
}

static void remove_task(void *argument)
{
    auto_free char *path = argument;
    files_remove(path);
}

void checkpoint_discard(const char *folder)
{
    auto_free char *scratch = scratch_path();
    if (rename(folder, scratch) == 0)
        task_group_start(&discarding, remove_task, take_pointer(&scratch));
    else if (errno != ENOENT) /* A full disk can refuse even a rename. */
        task_group_start(&discarding, remove_task, xstrdup(folder));
}

void checkpoint_drain(void)
{
    task_group_wait(&discarding);
}

char *checkpoint_folder(const char *id, struct error *err)
{
    if (text_is_name(id, CHECKPOINT_ID_MAX))
        return paths_in_home("node/checkpoints/%s", id);
    error_format(err, ERROR_INVALID, "\"%.100s\" is not a checkpoint id", id);
    return NULL;
}

char **checkpoint_list(size_t *count)
{
    auto_free char *folder = paths_in_home("node/checkpoints");
    auto_closedir DIR *dir = opendir(folder);
    char **ids = NULL;
    *count = 0;
    for (struct dirent *entry; dir && (entry = readdir(dir));)
        if (text_is_name(entry->d_name, CHECKPOINT_ID_MAX))
            array_append(ids, *count, xstrdup(entry->d_name));
    return ids;
}
