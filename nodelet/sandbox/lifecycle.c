#include "nodelet/sandbox/lifecycle.h"

#include <signal.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/loop/process.h"
#include "nodelet/build/maker.h"
#include "nodelet/checkpoint/checkpoint.h"
#include "nodelet/checkpoint/diff.h"
#include "nodelet/machine/changes.h"
#include "nodelet/network/network.h"
#include "nodelet/pool/pool.h"
#include "nodelet/sandbox/overdue.h"
#include "nodelet/volume/attach.h"

#define CREATING CUBE__NODE_SANDBOX_STATE__NODE_STATE_CREATING
#define RUNNING CUBE__NODE_SANDBOX_STATE__NODE_STATE_RUNNING
#define PAUSED CUBE__NODE_SANDBOX_STATE__NODE_STATE_PAUSED

enum {
    AGENT_TIMEOUT_MS = 5000,
    DIFF_TIMEOUT_MS = 60000,
    MACHINES_TRIED_MAX = 16,
};

static bool check_spec(const Cube__NodeSandboxSpec *spec, struct error *err)
{
    if (!spec || !text_is_name(spec->sandbox_id, SANDBOX_ID_MAX))
        return error_set(err, ERROR_INVALID, "the sandbox has no valid id");
    if (text_empty(spec->access_token))
        return error_set(err, ERROR_INVALID, "the sandbox has no access token");
    return backend_find(spec->required_backend, err) || error_prefix(err, "create the sandbox");
}

static bool attach_mounts(const Cube__NodeSandboxSpec *spec, struct machine *machine,
                          struct error *err)
{
    for (size_t i = 0; i < spec->n_mounts; i++)
        if (!volume_attach(machine, spec->mounts[i], err))
            return false;
    return true;
}

/* A step of moving in that runs beside the claim. */
struct errand {
    const struct sandbox *sandbox;
    const struct machine *machine;
    bool failed;
    struct error err;
};

static void bind_link(void *argument)
{
    struct errand *errand = argument;
    const Cube__NodeSandboxSpec *spec = errand->sandbox->spec;
    errand->failed = !network_bind(errand->machine->id, errand->sandbox->id, spec->team_id,
                                   spec->network, &errand->err);
}

static void draft_record(void *argument)
{
    struct errand *errand = argument;
    errand->failed = !sandbox_draft(errand->sandbox, errand->machine, &errand->err);
}

static bool claim_and_bind(const struct sandbox *sandbox, const struct machine *machine,
                           struct error *err)
{
    struct errand binding = {.sandbox = sandbox, .machine = machine}, drafting = binding;
    struct task_group errands = {0};
    task_group_start(&errands, bind_link, &binding);
    if (sandbox->state == CREATING)
        task_group_start(&errands, draft_record, &drafting);
    /* A template's command must be under the sandbox's policy before it can learn its variables. */
    if (launch_has_commands(sandbox->launch))
        task_group_wait(&errands);
    bool claimed = !binding.failed && launch_claim(machine, sandbox->launch, sandbox->spec, err);
    task_group_wait(&errands);
    if (binding.failed || drafting.failed)
        *err = binding.failed ? binding.err : drafting.err;
    return claimed && !binding.failed && !drafting.failed;
}

/* Gives a new machine, or NULL after a failure, the sandbox's identity, and makes it the one that
 * the sandbox runs on. `cold` says that its start command has yet to run. On failure the machine is
 * destroyed and the sandbox is as it was. */
static bool move_in(struct sandbox *sandbox, struct machine *machine, bool cold, struct error *err)
{
    const Cube__NodeSandboxSpec *spec = sandbox->spec;
    if (!machine)
        return false;
    if (!claim_and_bind(sandbox, machine, err) || !attach_mounts(spec, machine, err) ||
        (cold && !launch_run(machine, sandbox->launch, NULL, err)) ||
        !(sandbox->state == CREATING ? sandbox_confirm(sandbox, err)
                                     : sandbox_save(sandbox, RUNNING, machine, err))) {
        machine_destroy(machine);
        return false;
    }
    struct machine *replaced = take_pointer(&sandbox->machine);
    sandbox_set_machine(sandbox, machine);
    sandbox->state = RUNNING;
    /* Or the first request after a rollback could take a connection that the proxy kept to it. */
    if (replaced)
        machine_stop(replaced);
    machine_destroy_later(replaced);
    return true;
}

static bool restore(struct sandbox *sandbox, const char *folder,
                    const Cube__StoredCheckpoint *manifest, struct error *err)
{
    const char *required = sandbox->spec->required_backend;
    if (*required && !text_equal(required, manifest->backend))
        return error_set(err, ERROR_CONFLICT,
                         "it was saved by the %s backend, and the sandbox requires %s",
                         manifest->backend, required);
    if (!move_in(sandbox, checkpoint_start(folder, manifest, err), !manifest->has_memory, err))
        return false;
    sandbox->memory_kept = manifest->has_memory;
    return true;
}

/* The caller frees both the manifest and *folder. */
static Cube__StoredCheckpoint *find_checkpoint(const char *id, char **folder, struct error *err)
{
    *folder = checkpoint_folder(id, err);
    Cube__StoredCheckpoint *manifest = *folder ? checkpoint_load(*folder, err) : NULL;
    if (*folder && !manifest)
        error_format_prefix(err, "checkpoint %s", id);
    return manifest;
}

static bool admit(struct sandbox *sandbox, const Cube__StoredLaunch *launch,
                  struct machine_resources resources, struct error *err)
{
    const Cube__NodeSandboxSpec *spec = sandbox->spec;
    sandbox->launch = launch_with_environment(launch, spec->environment, spec->n_environment);
    sandbox->resources = resources;
    return sandbox_reserve(sandbox, err);
}

static bool create_from_checkpoint(struct sandbox *sandbox, struct error *err)
{
    auto_free char *folder = NULL;
    auto_message Cube__StoredCheckpoint *manifest =
        find_checkpoint(sandbox->spec->checkpoint_id, &folder, err);
    return manifest &&
           admit(sandbox, manifest->launch, machine_resources_from_message(manifest->resources),
                 err) &&
           restore(sandbox, folder, manifest, err);
}

static bool create_from_template(struct sandbox *sandbox, struct error *err)
{
    auto_template struct template_info *info = maker_open(sandbox->spec->template_id, err);
    if (!info)
        return false;
    struct origin origin =
        origin_of(info, backend_named(sandbox->spec->required_backend), sandbox->spec->resources);
    Cube__StoredLaunch launch = origin_launch(&origin);
    sandbox->memory_kept = origin.backend->keeps_memory;
    if (!admit(sandbox, &launch, origin.resources, err))
        return false;
    /* The claim refuses a machine whose disk a full host has damaged while it was in the pool. */
    for (int tried = 1;; tried++) {
        struct machine *machine = pool_take(&origin, err);
        bool may_be_damaged = machine && machine->sparse_disk;
        if (move_in(sandbox, machine, false, err))
            return true;
        if (!may_be_damaged || err->code != ERROR_CORRUPT || tried == MACHINES_TRIED_MAX)
            return false;
    }
}

struct sandbox *lifecycle_create(const Cube__NodeSandboxSpec *spec, struct error *err)
{
    if (!check_spec(spec, err))
        return NULL;
    auto_release struct sandbox *sandbox = sandbox_hold(spec->sandbox_id, NULL);
    if (sandbox)
        return take_pointer(&sandbox);

    sandbox = sandbox_add(spec->sandbox_id);
    sandbox->spec = message_copy(spec);
    bool from_template = text_empty(spec->checkpoint_id);
    if (!(from_template ? create_from_template : create_from_checkpoint)(sandbox, err)) {
        log_warn("create sandbox %s: %s", sandbox->id, err->message);
        sandbox_remove(sandbox);
        return NULL;
    }
    history_note(&sandbox->history, "info", "created from %s %s",
                 from_template ? "template" : "checkpoint",
                 from_template ? spec->template_id : spec->checkpoint_id);
    log_info("sandbox %s runs on machine %s", sandbox->id, sandbox->machine->id);
    return take_pointer(&sandbox);
}

void lifecycle_kill(const char *id)
{
    /* Whoever holds it may be waiting for its guest. */
    const struct sandbox *busy = sandbox_peek(id);
    if (busy && busy->turn.locked && busy->machine)
        process_signal(busy->machine->pidfd, SIGKILL);
    auto_release struct sandbox *sandbox = sandbox_hold(id, NULL);
    if (!sandbox)
        return;
    log_info("sandbox %s is killed", id);
    /* Or it could still answer on a connection that the proxy kept. */
    if (sandbox->machine && sandbox->machine->backend->lingers)
        machine_stop(sandbox->machine);
    sandbox_remove(sandbox);
}

/* A guest with a kernel of its own can refuse to write its files out, but not to have its memory
 * saved, which holds them. `request` is left as what was saved. */
static Cube__StoredCheckpoint *save_to_pause(struct sandbox *sandbox, bool overdue,
                                             struct checkpoint_request *request, struct error *err)
{
    struct machine *machine = sandbox->machine;
    Cube__StoredCheckpoint *manifest = checkpoint_save(machine, sandbox->launch, request, err);
    if (manifest || !overdue || !request->files_only || machine->backend->shares_kernel)
        return manifest;
    history_note(&sandbox->history, "warn", "its files could not be saved alone: %s", err->message);
    request->files_only = false;
    return checkpoint_save(machine, sandbox->launch, request, err);
}

/* Where memory cannot be saved, the processes stay, frozen, and the saved files are what is left if
 * the host goes down. */
bool lifecycle_pause(struct sandbox *sandbox, const Cube__NodePauseRequest *asked,
                     struct error *err)
{
    if (sandbox->state == PAUSED)
        return true;
    if (asked->overdue && !overdue_check(sandbox, err))
        return error_prefix(err, "sandbox %s was killed", sandbox->id);
    struct machine *machine = sandbox->machine;
    sandbox->moving = true;
    /* Clients of a frozen sandbox would hang, and a request on a connection that the proxy kept
     * would be lost. A guest that will not drop them is paused anyway. */
    channel_call(machine->channel, "Disconnect", NULL, NULL, AGENT_TIMEOUT_MS * time_scale(), NULL);

    auto_free char *folder = sandbox_paused_folder(sandbox);
    struct checkpoint_request request = {folder, asked->files_only, .stay_stopped = true};
    auto_message Cube__StoredCheckpoint *manifest =
        save_to_pause(sandbox, asked->overdue, &request, err);
    if (!manifest) {
        if (asked->overdue)
            overdue_note_failure(sandbox, err);
        return error_prefix(err, "pause sandbox %s", sandbox->id);
    }
    sandbox->unsaved_since = 0;
    bool files_only = request.files_only, in_place = !files_only && !manifest->has_memory;
    sandbox->memory_kept = !files_only;
    sandbox->saved_bytes = manifest->held_bytes;
    if (!sandbox_save(sandbox, PAUSED, in_place ? machine : NULL, err)) {
        checkpoint_discard(folder);
        checkpoint_abandon(machine, &request);
        sandbox_save(sandbox, RUNNING, machine, NULL);
        return error_prefix(err, "pause sandbox %s", sandbox->id);
    }
    sandbox->state = PAUSED;
    if (!in_place)
        sandbox_set_machine(sandbox, NULL);
    sandbox_unreserve(sandbox);
    history_note(&sandbox->history, "info", "paused%s",
                 in_place     ? ": its processes are frozen and its files saved"
                 : files_only ? ", keeping only its files"
                              : "");
    return true;
}

/* The record comes first: a nodelet that takes over a running sandbox thaws it. */
static bool thaw(struct sandbox *sandbox, struct error *err)
{
    if (!sandbox_save(sandbox, RUNNING, sandbox->machine, err))
        return false;
    if (!sandbox->machine->backend->proceed(sandbox->machine, err)) {
        sandbox_save(sandbox, PAUSED, sandbox->machine, NULL);
        return false;
    }
    sandbox->state = RUNNING;
    return true;
}

static bool wake(struct sandbox *sandbox, const char *folder, struct error *err)
{
    if (!sandbox->spec)
        return error_set(err, ERROR_CORRUPT, "its record is damaged or of a later release");
    if (!sandbox_reserve(sandbox, err))
        return false;
    if (sandbox->machine && machine_alive(sandbox->machine))
        return thaw(sandbox, err);
    auto_message Cube__StoredCheckpoint *manifest = checkpoint_load(folder, err);
    /* The sandbox itself was found. */
    if (!manifest && err->code == ERROR_NOT_FOUND)
        err->code = ERROR_CORRUPT;
    return manifest && restore(sandbox, folder, manifest, err);
}

bool lifecycle_resume(struct sandbox *sandbox, struct error *err)
{
    if (sandbox->state == RUNNING)
        return true;
    auto_free char *folder = sandbox_paused_folder(sandbox);
    if (!wake(sandbox, folder, err)) {
        sandbox_unreserve(sandbox);
        return error_prefix(err, "resume sandbox %s", sandbox->id);
    }
    checkpoint_discard(folder);
    history_note(&sandbox->history, "info", "resumed%s",
                 sandbox->memory_kept ? "" : " with its files only");
    return true;
}

static bool apply_network(const struct sandbox *sandbox, struct error *err)
{
    const Cube__NodeSandboxSpec *spec = sandbox->spec;
    return (!sandbox->machine ||
            network_bind(sandbox->machine->id, sandbox->id, spec->team_id, spec->network, err)) &&
           sandbox_save(sandbox, sandbox->state, sandbox->machine, err);
}

bool lifecycle_set_network(struct sandbox *sandbox, const Cube__NetworkPolicy *policy,
                           struct error *err)
{
    if (!sandbox->spec)
        return error_set(err, ERROR_CORRUPT, "the record of sandbox %s is damaged", sandbox->id);
    auto_message Cube__NodeSandboxSpec *unused = sandbox->spec;
    Cube__NodeSandboxSpec changed = *unused;
    changed.network = (Cube__NetworkPolicy *)policy;
    sandbox->spec = message_copy(&changed);
    if (apply_network(sandbox, err)) {
        history_note(&sandbox->history, "info", "its network policy was replaced");
        return true;
    }
    Cube__NodeSandboxSpec *old = unused;
    unused = sandbox->spec;
    sandbox->spec = old;
    apply_network(sandbox, &(struct error){0});
    return false;
}

Cube__StoredCheckpoint *lifecycle_checkpoint(struct sandbox *sandbox, const char *checkpoint_id,
                                             bool files_only, struct error *err)
{
    auto_free char *folder = checkpoint_folder(checkpoint_id, err);
    if (!folder)
        return NULL;
    if (file_exists(folder))
        return checkpoint_load(folder, err);
    Cube__StoredCheckpoint *manifest =
        checkpoint_save(sandbox->machine, sandbox->launch,
                        &(struct checkpoint_request){folder, .files_only = files_only}, err);
    if (manifest)
        history_note(&sandbox->history, "info", "saved as checkpoint %s", checkpoint_id);
    else
        error_format_prefix(err, "save sandbox %s", sandbox->id);
    return manifest;
}

bool lifecycle_rollback(struct sandbox *sandbox, const char *checkpoint_id, struct error *err)
{
    auto_free char *folder = NULL;
    auto_message Cube__StoredCheckpoint *manifest = find_checkpoint(checkpoint_id, &folder, err);
    if (!manifest)
        return false;
    struct machine_resources saved = machine_resources_from_message(manifest->resources);
    if (memcmp(&saved, &sandbox->resources, sizeof saved) != 0)
        return error_set(err, ERROR_INVALID, "checkpoint %s is of a sandbox of another size",
                         checkpoint_id);
    sandbox->moving = true;
    if (!restore(sandbox, folder, manifest, err)) {
        /* The switch may have given the sandbox's name to the machine that failed. */
        apply_network(sandbox, &(struct error){0});
        return error_prefix(err, "roll back to checkpoint %s", checkpoint_id);
    }
    history_note(&sandbox->history, "info", "rolled back to checkpoint %s", checkpoint_id);
    return true;
}

struct inquiry {
    const struct machine *machine;
    int64_t deadline;
};

static bool look_up(const char *path, uint32_t *mode, void *context, struct error *err)
{
    const struct inquiry *inquiry = context;
    Cube__AgentPath request = CUBE__AGENT_PATH__INIT;
    request.path = (char *)path;
    auto_message Cube__AgentStat *reply = NULL;
    if (deadline_left(inquiry->deadline) == 0)
        return error_set(err, ERROR_TIMEOUT, "too many files have changed to compare them");
    if (!channel_call(inquiry->machine->channel, "Stat", &request, &reply,
                      deadline_left(inquiry->deadline), err))
        return false;
    *mode = reply->mode;
    return true;
}

/* The host never reads a file system that a guest kernel wrote, so the checkpoint is started on a
 * machine of its own, with no identity and no network, to be asked. */
Cube__NodeDiff *lifecycle_diff(struct sandbox *sandbox, const char *checkpoint_id,
                               struct error *err)
{
    auto_free char *folder = NULL;
    auto_message Cube__StoredCheckpoint *manifest = find_checkpoint(checkpoint_id, &folder, err);
    struct machine *past = manifest ? checkpoint_start(folder, manifest, err) : NULL;
    if (!past)
        return NULL;
    auto_message Cube__AgentChanges *before = machine_list_changes(past, err);
    auto_message Cube__AgentChanges *after =
        before ? machine_list_changes(sandbox->machine, err) : NULL;
    int64_t deadline = deadline_after(DIFF_TIMEOUT_MS * time_scale());
    struct inquiry then = {past, deadline}, now = {sandbox->machine, deadline};
    Cube__NodeDiff *diff = after ? diff_compute(&(struct diff_side){before, look_up, &then},
                                                &(struct diff_side){after, look_up, &now}, err)
                                 : NULL;
    machine_destroy_later(past);
    return diff;
}
