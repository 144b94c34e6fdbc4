#include "nodelet/machine/launch.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/channel/untrusted.h"
#include "nodelet/backend/backend.h"
#include "nodelet/network/network.h"

enum {
    CALL_TIMEOUT_MS = 30000,
    READY_TIMEOUT_MS = 120000,
    READY_PAUSE_MS = 50,
    READY_PAUSE_MAX_MS = 500,
    DEATH_DELAY_MS = 200,
    ENTROPY_BYTES = 64,
    OUTPUT_TAIL_MAX = 500,
};

bool launch_send_claim(const struct machine *machine, const Cube__AgentClaim *claim,
                       struct error *err)
{
    const struct backend *backend = machine->backend;
    return (!backend->set_host_name || text_empty(claim->hostname) ||
            backend->set_host_name(machine, claim->hostname, err)) &&
           channel_call(machine->channel, "Claim", claim, NULL, CALL_TIMEOUT_MS * time_scale(),
                        err);
}

bool launch_claim(const struct machine *machine, const Cube__StoredLaunch *launch,
                  const Cube__NodeSandboxSpec *spec, struct error *err)
{
    uint8_t entropy[ENTROPY_BYTES];
    Cube__AgentClaim claim = CUBE__AGENT_CLAIM__INIT;
    claim.environment = launch->environment;
    claim.n_environment = launch->n_environment;
    claim.default_user = launch->user;
    claim.default_directory = launch->directory;
    if (spec) {
        claim.sandbox_id = claim.hostname = spec->sandbox_id;
        claim.access_token = spec->access_token;
    }
    claim.sparse_disk = machine->sparse_disk;
    network_describe(&claim);
    if (machine->backend->shares_kernel) {
        claim.network = NULL;
    } else {
        random_bytes(entropy, sizeof entropy);
        claim.entropy = (ProtobufCBinaryData){.data = entropy, .len = sizeof entropy};
        claim.wall_ns = clock_wall_ns();
    }
    if (launch_send_claim(machine, &claim, err))
        return true;
    /* For a restored machine this may be the first call. Its sockets close just before it ends. */
    if (err && machine->memory_restored && err->code == ERROR_UNAVAILABLE &&
        task_wait_fd(machine->pidfd, EV_READ, DEATH_DELAY_MS * time_scale()))
        machine_explain_death(machine, err->message, sizeof err->message);
    return error_prefix(err, "set up the sandbox");
}

bool launch_has_commands(const Cube__StoredLaunch *launch)
{
    return !text_empty(launch->start_command) || !text_empty(launch->ready_command);
}

struct transcript {
    const struct launch_watcher *watcher;
    char tail[OUTPUT_TAIL_MAX];
    size_t size;
};

static bool record_output(const void *data, size_t size, void *context, struct error *err)
{
    struct transcript *transcript = context;
    if (size == 0)
        return true;
    size_t added = MIN(size, (size_t)OUTPUT_TAIL_MAX);
    size_t kept = MIN(transcript->size, OUTPUT_TAIL_MAX - added);
    memmove(transcript->tail, transcript->tail + transcript->size - kept, kept);
    memcpy(transcript->tail + kept, (const char *)data + size - added, added);
    transcript->size = kept + added;
    const struct launch_watcher *watcher = transcript->watcher;
    return !watcher || !watcher->output || watcher->output(data, size, watcher->context, err);
}

/* Passes on the start command's output for a while. Closes *fd once the command has ended well. */
static bool follow_start(int *fd, int64_t duration_ms, struct transcript *transcript,
                         struct error *err)
{
    int64_t until = deadline_after(duration_ms);
    while (*fd >= 0 && deadline_left(until) > 0 &&
           task_wait_fd(*fd, EV_READ, deadline_left(until))) {
        auto_message Cube__AgentExecEvent *event =
            untrusted_read(*fd, &cube__agent_exec_event__descriptor, 2 * (size_t)CHANNEL_CHUNK_MAX,
                           CALL_TIMEOUT_MS * time_scale(), err);
        if (!event || !record_output(event->output.data, event->output.len, transcript, err) ||
            !record_output(event->errors.data, event->errors.len, transcript, err))
            return false;
        if (event->ended && event->status != 0)
            return error_set(err, ERROR_INVALID, "the start command ended with status %d",
                             event->status);
        if (event->ended)
            close_fd(fd);
    }
    task_sleep(deadline_left(until));
    return true;
}

static bool await_ready(const struct machine *machine, const Cube__StoredLaunch *launch,
                        int *started, struct transcript *transcript, struct error *err)
{
    const struct launch_watcher *watcher = transcript->watcher;
    int64_t timeout_ms = watcher && watcher->timeout_ms ? watcher->timeout_ms : READY_TIMEOUT_MS;
    int64_t deadline = deadline_after(timeout_ms * time_scale());
    Cube__AgentExec ready = CUBE__AGENT_EXEC__INIT;
    ready.shell = launch->ready_command;
    for (int64_t pause_ms = READY_PAUSE_MS; deadline_left(deadline) > 0;
         pause_ms = MIN(pause_ms + pause_ms / 4, READY_PAUSE_MAX_MS)) {
        int status;
        if (!channel_exec(machine->channel, &ready, record_output, transcript, &status,
                          deadline_left(deadline), err))
            return error_prefix(err, "run the ready command");
        if (status == 0)
            return true;
        if (!follow_start(started, pause_ms * time_scale(), transcript, err))
            return false;
    }
    return error_set(err, ERROR_TIMEOUT, "the ready command did not succeed within %d s",
                     (int)(timeout_ms * time_scale() / 1000));
}

bool launch_run(const struct machine *machine, const Cube__StoredLaunch *launch,
                const struct launch_watcher *watcher, struct error *err)
{
    auto_close int started = -1;
    if (!text_empty(launch->start_command)) {
        Cube__AgentExec start = CUBE__AGENT_EXEC__INIT;
        start.shell = launch->start_command;
        start.user = launch->start_user;
        start.detach = true;
        started = channel_open(machine->channel, "Exec", &start, NULL,
                               CALL_TIMEOUT_MS * time_scale(), err);
        if (started < 0)
            return error_prefix(err, "run the start command");
    }
    struct transcript transcript = {.watcher = watcher};
    struct error cause = {0};
    if (text_empty(launch->ready_command) ||
        await_ready(machine, launch, &started, &transcript, &cause))
        return true;
    auto_free char *tail = text_to_utf8(transcript.tail, transcript.size);
    return error_set(err, cause.code, "%s%s%s", cause.message,
                     *tail ? "; the output ends with: " : "", text_trim(tail));
}

Cube__StoredLaunch *launch_with_environment(const Cube__StoredLaunch *launch,
                                            Cube__Pair *const *variables, size_t count)
{
    struct table replaced = {0};
    for (size_t i = 0; i < count; i++)
        table_put(&replaced, variables[i]->key, variables[i]);

    auto_free Cube__Pair **merged =
        xcalloc(launch->n_environment + count + 1, sizeof(Cube__Pair *));
    Cube__StoredLaunch result = *launch;
    result.environment = merged;
    result.n_environment = 0;
    for (size_t i = 0; i < launch->n_environment; i++)
        if (!table_get(&replaced, launch->environment[i]->key))
            merged[result.n_environment++] = launch->environment[i];
    for (size_t i = 0; i < count; i++)
        merged[result.n_environment++] = variables[i];
    table_clear(&replaced, NULL);
    return message_copy(&result);
}
