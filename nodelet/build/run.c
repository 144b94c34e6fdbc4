#include "nodelet/build/run.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "nodelet/backend/backend.h"
#include "nodelet/build/settings.h"
#include "nodelet/layer/unpack.h"
#include "nodelet/machine/changes.h"
#include "nodelet/machine/launch.h"
#include "nodelet/network/network.h"

enum {
    AGENT_TIMEOUT_MS = 2 * 60 * 1000,
    DEATH_WAIT_MS = 30 * 1000,
};

/* What the machine was given, rather than what the command made. */
static const char *const not_kept[] = {
    "/dev",
    "/proc",
    "/sys",
    "/etc/resolv.conf",
    "/etc/hosts",
    "/etc/hostname",
    "/usr/local/share/ca-certificates/cubicle.crt",
    NULL,
};

struct running {
    struct stage *stage;
    Cube__AgentExec command;
    int fd; /* the archive of its changes */
};

static bool claim(const struct job *job, struct error *err)
{
    uint8_t entropy[32];
    random_bytes(entropy, sizeof entropy);
    Cube__AgentClaim claim = CUBE__AGENT_CLAIM__INIT;
    claim.hostname = "build";
    claim.entropy = (ProtobufCBinaryData){sizeof entropy, entropy};
    claim.wall_ns = clock_wall_ns();
    network_describe(&claim);
    return network_bind(job->machine->id, job->order->build_id, job->order->team, NULL, err) &&
           launch_send_claim(job->machine, &claim, err);
}

static bool execute(struct running *running, struct error *err)
{
    struct job *job = running->stage->job;
    int status;
    if (channel_exec(job->machine->channel, &running->command, job_output, job, &status,
                     build_step_timeout_ms(), err))
        return status == 0 ||
               error_set(err, ERROR_INVALID, "exit code %d%s%s", status,
                         *job->tail ? "; its last output:\n" : "", text_trim(job->tail));
    if (err->code == ERROR_TIMEOUT)
        return error_set(err, ERROR_TIMEOUT, "it ran for over %lld s",
                         (long long)build_settings.step_timeout);
    /* The SDKs' own tests look for these words. */
    if (*running->command.shell && err->code == ERROR_UNAUTHENTICATED)
        return error_set(err, ERROR_INVALID,
                         "failed to run command '%.200s': command failed: unauthenticated: "
                         "invalid username: '%.64s'",
                         running->command.shell, running->command.user);
    return false;
}

static bool fetch_changes(struct running *running, struct error *err)
{
    const struct job *job = running->stage->job;
    if ((running->fd = filetree_open_nameless(job->scratch)) < 0)
        return error_from_errno(err, "store the step's changes");
    return machine_export_changes(job->machine, running->fd, job->limits.size,
                                  build_step_timeout_ms(), err);
}

static bool run_in_machine(void *context, struct error *err)
{
    struct running *running = context;
    struct job *job = running->stage->job;
    const Cube__TemplateResources *size = job->order->resources;
    struct machine_source source = {
        .backend = backend_named(job->order->backend),
        .layers = (const char *const *)running->stage->layers,
        .layer_count = running->stage->layer_count,
    };
    job->machine = machine_create(
        &source, &(struct machine_resources){size->cpus, size->memory_mb, size->disk_mb}, err);
    if (!job->machine)
        return false;

    bool ran = (!job->cancelled || error_set(err, ERROR_CANCELLED, "cancelled")) &&
               claim(job, err) && execute(running, err) && fetch_changes(running, err);
    if (!ran && err->code == ERROR_UNAVAILABLE &&
        task_wait_fd(job->machine->pidfd, EV_READ, DEATH_WAIT_MS * time_scale())) {
        char reason[ERROR_MESSAGE_MAX];
        machine_explain_death(job->machine, reason, sizeof reason);
        error_format(err, ERROR_INTERNAL, "the sandbox died: %s", reason);
    }
    machine_destroy_later(take_pointer(&job->machine));
    return ran;
}

static bool apply_changes(struct filetree *tree, void *context, Cube__BuildCacheEntry *entry,
                          struct error *err)
{
    (void)entry;
    struct extent archive = extent_of_file(((struct running *)context)->fd);
    return unpack(tree, &archive, &(struct unpack_options){.whiteouts = true, .skip = not_kept},
                  err);
}

bool run_step(struct stage *stage, const Cube__BuildStep *step, struct error *err)
{
    struct running running = {stage, CUBE__AGENT_EXEC__INIT, .fd = -1};
    Cube__AgentExec *command = &running.command;
    if (step->kind == CUBE__BUILD_STEP__KIND__SHELL) {
        command->shell = step->args[0];
    } else {
        command->argv = step->args;
        command->n_argv = step->n_args;
    }
    command->user = *step->user ? step->user : (char *)stage_user(stage);
    bool from_root = !*stage->workdir && stage->job->order->recipe->dockerfile;
    command->directory = from_root ? "/" : stage->workdir;
    command->environment = stage_variables(stage, true, &command->n_environment);

    size_t size;
    auto_free uint8_t *packed = message_pack(command, &size);
    struct digest *key = stage_key(stage, "run");
    digest_add(key, packed, size);
    bool ran = stage_grow(
        stage, key, &(struct layer_maker){run_in_machine, apply_changes, &running}, NULL, err);
    stage_free_variables(command->environment, command->n_environment);
    close_fd(&running.fd);
    return ran;
}
