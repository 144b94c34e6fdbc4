#include "nodelet/pool/origin.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "nodelet/checkpoint/checkpoint.h"
#include "nodelet/network/network.h"
#include "nodelet/pool/rehearsal.h"

/* The folders that are being booted, so that a burst of creates boots each once. */
static struct table booting;
static struct task_signal booted;

struct origin origin_of(const struct template_info *info, const struct backend *backend,
                        const Cube__NodeResources *wanted)
{
    const Cube__TemplateResources *own = info->manifest->resources;
    struct machine_resources asked = machine_resources_from_message(wanted);
    return (struct origin){
        info,
        backend,
        {asked.cpus ?: own->cpus, asked.memory_mb ?: own->memory_mb, asked.disk_mb ?: own->disk_mb},
        .awaited = false,
    };
}

char *origin_name(const struct origin *origin)
{
    const struct machine_resources *size = &origin->resources;
    /* A microVM's saved boot has had this name since before there were others, and holds the kernel
     * that its template was made with. */
    bool plain = text_equal(origin->backend->name, "microvm");
    return xasprintf("%s@%s@%u-%u-%u%s%s", origin->info->id, origin->info->key, size->cpus,
                     size->memory_mb, size->disk_mb, plain ? "" : "@",
                     plain ? "" : origin->backend->name);
}

Cube__StoredLaunch origin_launch(const struct origin *origin)
{
    const Cube__TemplateManifest *manifest = origin->info->manifest;
    Cube__StoredLaunch launch = CUBE__STORED_LAUNCH__INIT;
    launch.environment = manifest->environment;
    launch.n_environment = manifest->n_environment;
    launch.user = manifest->user;
    launch.directory = manifest->workdir;
    launch.start_command = manifest->start_command;
    launch.start_user = manifest->start_user;
    launch.ready_command = manifest->ready_command;
    return launch;
}

/* The commands run before any sandbox has the machine, under the default policy, as a build's steps
 * do. With no command, the link stays shut. */
static struct machine *boot(const struct origin *origin, const struct launch_watcher *watcher,
                            struct error *err)
{
    const struct template_info *info = origin->info;
    struct machine_source source = {.backend = origin->backend,
                                    .layers = (const char *const *)info->layers,
                                    .layer_count = info->layer_count};
    struct machine *machine = machine_create(&source, &origin->resources, err);
    if (!machine)
        return NULL;
    Cube__StoredLaunch launch = origin_launch(origin);
    bool has_commands = launch_has_commands(&launch);
    if (!has_commands && origin->awaited && !origin->backend->keeps_memory)
        return machine;
    if ((!has_commands ||
         network_bind(machine->id, machine->id, info->manifest->team, NULL, err)) &&
        launch_claim(machine, &launch, NULL, err) && launch_run(machine, &launch, watcher, err))
        return machine;
    if (!machine_alive(machine)) {
        err->code = ERROR_INTERNAL;
        machine_explain_death(machine, err->message, sizeof err->message);
    }
    error_format_prefix(err, "start the template %s", info->id);
    machine_destroy(machine);
    return NULL;
}

void origin_warm(const struct machine *machine)
{
    if (!machine->backend->keeps_memory)
        rehearsal_warm(machine);
}

static bool boot_and_save(const struct origin *origin, const char *folder,
                          const struct launch_watcher *watcher, struct error *err)
{
    auto_free char *parent = paths_in_home("node/booted");
    struct machine *machine = folder_make(parent, 0700, err) ? boot(origin, watcher, err) : NULL;
    if (!machine)
        return false;
    Cube__StoredLaunch launch = origin_launch(origin);
    rehearsal_warm(machine);
    auto_message Cube__StoredCheckpoint *manifest =
        checkpoint_save(machine, &launch,
                        &(struct checkpoint_request){.folder = folder, .stay_stopped = true}, err);
    machine_destroy_later(machine);
    if (manifest)
        rehearsal_run(folder, manifest);
    return manifest != NULL;
}

static struct machine *restore(const struct origin *origin, const char *folder,
                               const struct launch_watcher *watcher, struct error *err)
{
    while (table_get(&booting, folder))
        task_signal_wait(&booted, TASK_FOREVER);
    if (!file_exists(folder)) {
        log_info("booting the template %s", origin->info->id);
        table_put(&booting, folder, &booting);
        bool saved = boot_and_save(origin, folder, watcher, err);
        table_remove(&booting, folder);
        task_signal_notify(&booted);
        if (!saved)
            return NULL;
    }
    auto_message Cube__StoredCheckpoint *manifest = checkpoint_load(folder, err);
    return manifest ? checkpoint_start(folder, manifest, err) : NULL;
}

struct machine *origin_start(const struct origin *origin, const struct launch_watcher *watcher,
                             struct error *err)
{
    if (!origin->backend->keeps_memory)
        return boot(origin, watcher, err);

    auto_free char *name = origin_name(origin);
    auto_free char *folder = paths_in_home("node/booted/%s", name);
    bool was_saved = file_exists(folder);
    struct machine *machine = restore(origin, folder, watcher, err);
    if (machine || !was_saved || (err->code != ERROR_CORRUPT && err->code != ERROR_NOT_FOUND))
        return machine;
    /* Unlike a user's snapshot, this one can be made again: after a change of CPU, say. */
    log_warn("the saved boot of %s is unusable: %s", origin->info->id, err->message);
    checkpoint_discard(folder);
    return restore(origin, folder, watcher, err);
}

static bool is_wanted(const char *name, const char *forgotten)
{
    auto_free char *copy = xstrdup(name);
    char *rest = copy;
    const char *id = strsep(&rest, "@");
    const char *key = strsep(&rest, "@");
    if (!rest || (forgotten && text_equal(id, forgotten)))
        return false;
    struct error err = {0};
    auto_template struct template_info *info = template_open(id, &err);
    return info ? text_equal(info->key, key) : err.code != ERROR_NOT_FOUND;
}

void origin_collect(const char *forgotten)
{
    auto_free char *parent = paths_in_home("node/booted");
    auto_closedir DIR *dir = opendir(parent);
    for (struct dirent *entry; dir && (entry = readdir(dir));) {
        if (entry->d_name[0] == '.' || is_wanted(entry->d_name, forgotten))
            continue;
        auto_free char *folder = xasprintf("%s/%s", parent, entry->d_name);
        checkpoint_discard(folder);
    }
}
