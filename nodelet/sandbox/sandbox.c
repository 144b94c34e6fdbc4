#include "nodelet/sandbox/sandbox.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "common/config/paths.h"
#include "nodelet/checkpoint/checkpoint.h"
#include "nodelet/config/capacity.h"
#include "nodelet/machine/files.h"
#include "nodelet/machine/stored.h"
#include "nodelet/sandbox/deaths.h"

enum {
    THAW_TIMEOUT_MS = 10000
};

static struct table sandboxes;

struct sandbox *sandbox_peek(const char *id)
{
    return table_get(&sandboxes, id);
}

const struct table *sandbox_table(void)
{
    return &sandboxes;
}

static void take_turn(struct sandbox *sandbox)
{
    sandbox->references++;
    task_mutex_lock(&sandbox->turn);
}

struct sandbox *sandbox_hold(const char *id, struct error *err)
{
    for (struct sandbox *sandbox; (sandbox = sandbox_peek(id)); sandbox_release(sandbox)) {
        take_turn(sandbox);
        if (!sandbox->removed)
            return sandbox;
    }
    error_format(err, ERROR_NOT_FOUND, "sandbox %.64s was not found", id);
    return NULL;
}

struct sandbox *sandbox_hold_running(const char *id, struct error *err)
{
    auto_release struct sandbox *sandbox = sandbox_hold(id, err);
    if (!sandbox || sandbox->state == CUBE__NODE_SANDBOX_STATE__NODE_STATE_RUNNING)
        return take_pointer(&sandbox);
    error_format(err, ERROR_CONFLICT, "sandbox %s is paused", id);
    return NULL;
}

char *sandbox_channel(const char *id)
{
    const struct sandbox *sandbox = sandbox_peek(id);
    auto_release struct sandbox *held = NULL;
    if (sandbox &&
        (sandbox->moving || sandbox->state != CUBE__NODE_SANDBOX_STATE__NODE_STATE_RUNNING))
        sandbox = held = sandbox_hold_running(id, NULL);
    return sandbox && machine_alive(sandbox->machine) ? xstrdup(sandbox->machine->channel) : NULL;
}

struct sandbox *sandbox_add(const char *id)
{
    struct sandbox *sandbox = xnew(struct sandbox);
    text_copy(sandbox->id, sizeof sandbox->id, id);
    sandbox->folder = paths_in_home("node/sandboxes/%s", id);
    table_put(&sandboxes, id, sandbox);
    take_turn(sandbox);
    return sandbox;
}

void sandbox_release(struct sandbox *sandbox)
{
    sandbox->moving = false;
    task_mutex_unlock(&sandbox->turn);
    if (--sandbox->references > 0 || !sandbox->removed)
        return;
    history_free(&sandbox->history);
    message_free(sandbox->spec);
    message_free(sandbox->launch);
    free(sandbox->folder);
    free(sandbox);
}

void sandbox_die(struct sandbox *sandbox, const char *reason, int64_t ended_at)
{
    log_warn("sandbox %s died: %s", sandbox->id, reason);
    deaths_add(sandbox->id, reason, ended_at);
    sandbox_remove(sandbox);
}

static void check_machine(void *argument)
{
    auto_free char *id = argument;
    auto_release struct sandbox *sandbox = sandbox_hold(id, NULL);
    if (!sandbox || !sandbox->machine || machine_alive(sandbox->machine))
        return;
    if (sandbox->state == CUBE__NODE_SANDBOX_STATE__NODE_STATE_PAUSED) {
        history_note(&sandbox->history, "warn", "its frozen processes ended; its files are kept");
        sandbox->memory_kept = false;
        sandbox_set_machine(sandbox, NULL);
        return;
    }
    char reason[ERROR_MESSAGE_MAX];
    machine_explain_death(sandbox->machine, reason, sizeof reason);
    sandbox_die(sandbox, reason, clock_wall_ms());
}

static void on_death(struct machine *machine, void *context)
{
    (void)machine;
    const struct sandbox *sandbox = context;
    task_start(check_machine, xstrdup(sandbox->id));
}

void sandbox_set_machine(struct sandbox *sandbox, struct machine *machine)
{
    machine_destroy_later(sandbox->machine);
    sandbox->machine = machine;
    if (!machine)
        return;
    machine->on_death = on_death;
    machine->context = sandbox;
    /* It may have ended while nobody was listening. */
    if (!machine_alive(machine))
        on_death(machine, sandbox);
}

bool sandbox_reserve(struct sandbox *sandbox, struct error *err)
{
    sandbox->counted = sandbox->counted || capacity_reserve(&sandbox->resources, err);
    return sandbox->counted;
}

void sandbox_unreserve(struct sandbox *sandbox)
{
    if (sandbox->counted)
        capacity_release(&sandbox->resources);
    sandbox->counted = false;
}

static bool save_as(const char *name, const struct sandbox *sandbox, Cube__NodeSandboxState state,
                    const struct machine *machine, struct error *err)
{
    Cube__NodeResources resources = machine_resources_to_message(&sandbox->resources);
    Cube__StoredSandbox record = CUBE__STORED_SANDBOX__INIT;
    record.spec = sandbox->spec;
    record.resources = &resources;
    record.launch = sandbox->launch;
    record.state = state;
    record.machine_id = machine ? (char *)machine->id : "";
    record.memory_kept = sandbox->memory_kept;
    record.saved_bytes = sandbox->saved_bytes;
    if (state != CUBE__NODE_SANDBOX_STATE__NODE_STATE_PAUSED)
        return stored_save(sandbox->folder, name, &record, STORED_VOLATILE, err);
    /* The sandbox's own folder was made with no sync. */
    auto_free char *parent = paths_in_home("node/sandboxes");
    return files_sync(parent, err) &&
           stored_save(sandbox->folder, name, &record, STORED_DURABLE, err);
}

bool sandbox_save(const struct sandbox *sandbox, Cube__NodeSandboxState state,
                  const struct machine *machine, struct error *err)
{
    return save_as("record", sandbox, state, machine, err);
}

bool sandbox_draft(const struct sandbox *sandbox, const struct machine *machine, struct error *err)
{
    return folder_make(sandbox->folder, 0700, err) &&
           save_as("draft", sandbox, CUBE__NODE_SANDBOX_STATE__NODE_STATE_RUNNING, machine, err);
}

bool sandbox_confirm(const struct sandbox *sandbox, struct error *err)
{
    auto_free char *draft = xasprintf("%s/draft", sandbox->folder);
    auto_free char *record = xasprintf("%s/record", sandbox->folder);
    return rename(draft, record) == 0 || error_from_errno(err, "write %s", record);
}

void sandbox_remove(struct sandbox *sandbox)
{
    checkpoint_discard(sandbox->folder);
    sandbox_set_machine(sandbox, NULL);
    sandbox_unreserve(sandbox);
    table_remove(&sandboxes, sandbox->id);
    sandbox->removed = true;
}

char *sandbox_paused_folder(const struct sandbox *sandbox)
{
    return xasprintf("%s/paused", sandbox->folder);
}

void sandbox_fill(struct sandbox *sandbox, const Cube__StoredSandbox *record)
{
    sandbox->state = record->state;
    sandbox->saved_bytes = record->saved_bytes;
    sandbox->spec = message_copy(record->spec);
    sandbox->launch = message_copy(record->launch);
    sandbox->resources = machine_resources_from_message(record->resources);
}

/* A VMM can take as long as it likes to answer, so the nodelet's start does not wait for it. */
static void revive_microvm(void *argument)
{
    auto_free char *id = argument;
    auto_release struct sandbox *sandbox = sandbox_hold_running(id, NULL);
    struct error err;
    if (!sandbox)
        return;
    if (!sandbox->machine->backend->proceed(sandbox->machine, &err)) {
        sandbox_die(sandbox, err.message, 0);
        return;
    }
    channel_call(sandbox->machine->channel, "Thaw", NULL, NULL, THAW_TIMEOUT_MS * time_scale(),
                 NULL);
}

/* The earlier nodelet may have died with the machine stopped for a checkpoint. */
static void recover_running(struct sandbox *sandbox, const char *paused)
{
    struct error err = {.message = "it ended while the nodelet was not running"};
    const struct backend *backend = sandbox->machine ? sandbox->machine->backend : NULL;
    if (!backend || (backend->shares_kernel && !backend->proceed(sandbox->machine, &err))) {
        sandbox_die(sandbox, err.message, 0);
        return;
    }
    if (!backend->shares_kernel)
        task_start(revive_microvm, xstrdup(sandbox->id));
    checkpoint_discard(paused);
    capacity_assume(&sandbox->resources);
    sandbox->counted = true;
}

static bool recover(const char *id)
{
    if (!text_is_name(id, SANDBOX_ID_MAX))
        return false;
    auto_release struct sandbox *sandbox = sandbox_add(id);
    files_remove_partial(sandbox->folder);
    auto_free char *paused = sandbox_paused_folder(sandbox);
    struct error err = {.message = "its record is not whole"};
    auto_message Cube__StoredSandbox *record =
        stored_load(sandbox->folder, "record", &cube__stored_sandbox__descriptor, &err);
    if (!record || !record->spec || !record->launch) {
        /* A saved state is never thrown away unasked: a later release may have written it. */
        log_warn("sandbox %s: %s", id, err.message);
        sandbox->state = CUBE__NODE_SANDBOX_STATE__NODE_STATE_PAUSED;
        if (!file_exists(paused))
            sandbox_remove(sandbox);
        return true;
    }

    sandbox_fill(sandbox, record);
    sandbox_set_machine(sandbox, machine_adopt(record->machine_id));
    sandbox->memory_kept =
        record->memory_kept && (text_empty(record->machine_id) || sandbox->machine);
    history_note(&sandbox->history, "info", "taken over by a new nodelet");
    if (sandbox->state != CUBE__NODE_SANDBOX_STATE__NODE_STATE_PAUSED)
        recover_running(sandbox, paused);
    return true;
}

bool sandbox_recover(struct error *err)
{
    return files_sweep("sandboxes", recover, err);
}
