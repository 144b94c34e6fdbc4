#include "nodelet/build/recipe.h"

#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "nodelet/build/copy.h"
#include "nodelet/build/run.h"
#include "nodelet/build/source.h"
#include "nodelet/pool/pool.h"

enum {
    VARIABLES_SIZE_MAX = 512 << 10
};

struct doing {
    struct stage *stage;
    const struct stage *stages;
    const Cube__BuildStep *step;
};

static bool do_run(const struct doing *doing, struct error *err)
{
    return run_step(doing->stage, doing->step, err);
}

static bool do_copy(const struct doing *doing, struct error *err)
{
    uint32_t from = doing->step->from_stage;
    return copy_step(doing->stage, doing->step, from ? &doing->stages[from - 1] : NULL, err);
}

static char *expand(const struct doing *doing, size_t index, struct error *err)
{
    return stage_expand(doing->stage, doing->step->args[index],
                        doing->stage->job->order->recipe->dockerfile, err);
}

/* Each value sees the variables as they were before the step. */
static bool do_set(const struct doing *doing, struct error *err)
{
    const Cube__BuildStep *step = doing->step;
    json_t *variables = step->kind == CUBE__BUILD_STEP__KIND__ENV ? doing->stage->environment
                                                                  : doing->stage->arguments;
    auto_json json_t *changes = json_object();
    size_t size = json_dumpb(variables, NULL, 0, JSON_COMPACT);
    for (size_t i = 0; i + 1 < step->n_args; i += 2) {
        if (!*step->args[i] || strchr(step->args[i], '='))
            return error_set(err, ERROR_INVALID, "'%.64s' cannot name a variable", step->args[i]);
        auto_free char *value = expand(doing, i + 1, err);
        if (!value)
            return false;
        if ((size += strlen(value)) > VARIABLES_SIZE_MAX)
            return error_set(err, ERROR_TOO_LARGE, "the variables are over %d KiB",
                             VARIABLES_SIZE_MAX >> 10);
        stage_set_variable(changes, step->args[i], value);
    }
    json_object_update(variables, changes);
    return true;
}

static bool do_workdir(const struct doing *doing, struct error *err)
{
    auto_free char *path = expand(doing, 0, err);
    return path && copy_enter_folder(doing->stage, path, err);
}

static bool do_user(const struct doing *doing, struct error *err)
{
    auto_free char *user = expand(doing, 0, err);
    if (!user)
        return false;
    stage_set(&doing->stage->user, user);
    doing->stage->as_root = false;
    return true;
}

static const struct {
    bool (*run)(const struct doing *doing, struct error *err);
    size_t least_args;
} kinds[] = {
    [CUBE__BUILD_STEP__KIND__SHELL] = {do_run, 1},
    [CUBE__BUILD_STEP__KIND__EXEC] = {do_run, 1},
    [CUBE__BUILD_STEP__KIND__COPY] = {do_copy, 2},
    [CUBE__BUILD_STEP__KIND__ADD] = {do_copy, 2},
    [CUBE__BUILD_STEP__KIND__WRITE] = {do_copy, 3},
    [CUBE__BUILD_STEP__KIND__ENV] = {do_set, 0},
    [CUBE__BUILD_STEP__KIND__ARG] = {do_set, 0},
    [CUBE__BUILD_STEP__KIND__WORKDIR] = {do_workdir, 1},
    [CUBE__BUILD_STEP__KIND__USER] = {do_user, 1},
};

bool recipe_check(const Cube__BuildRecipe *recipe, struct error *err)
{
    if (!recipe || recipe->n_stages == 0)
        return error_set(err, ERROR_INVALID, "the build has no stage");
    for (size_t i = 0; i < recipe->n_stages; i++) {
        const Cube__BuildStage *stage = recipe->stages[i];
        uint32_t latest = stage->stage;
        for (size_t j = 0; j < stage->n_steps; j++) {
            const Cube__BuildStep *step = stage->steps[j];
            if ((size_t)step->kind >= ARRAY_SIZE(kinds) ||
                step->n_args < kinds[step->kind].least_args)
                return error_set(err, ERROR_INVALID, "the step '%.200s' lacks an argument",
                                 step->title);
            latest = MAX(latest, step->from_stage);
        }
        if (latest > i)
            return error_set(err, ERROR_INVALID, "stage %zu uses one that is not before it", i + 1);
    }
    return true;
}

/* Marks the stages that the last one is made from. Returns how many steps they have. */
static size_t mark_needed(const Cube__BuildRecipe *recipe, bool *needed)
{
    size_t steps = 0;
    needed[recipe->n_stages] = true;
    for (size_t number = recipe->n_stages; number > 0; number--) {
        const Cube__BuildStage *stage = recipe->stages[number - 1];
        if (!needed[number])
            continue;
        needed[stage->stage] = true;
        for (size_t i = 0; i < stage->n_steps; i++)
            needed[stage->steps[i]->from_stage] = true;
        steps += stage->n_steps;
    }
    return steps;
}

static bool build_stages(struct job *job, struct stage *stages, struct error *err)
{
    const Cube__BuildRecipe *recipe = job->order->recipe;
    auto_free bool *needed = xcalloc(recipe->n_stages + 1, sizeof *needed);
    size_t total = mark_needed(recipe, needed), number = 0;
    for (size_t i = 0; i < recipe->n_stages; i++) {
        if (!needed[i + 1])
            continue;
        job_enter(job, "base");
        if (!source_apply(&stages[i], recipe->stages[i], stages, err))
            return false;
        for (size_t j = 0; j < recipe->stages[i]->n_steps; j++) {
            const Cube__BuildStep *step = recipe->stages[i]->steps[j];
            if (job->cancelled)
                return error_set(err, ERROR_CANCELLED, "cancelled");
            auto_free char *name = xasprintf("%zu", ++number);
            job_enter(job, name);
            job_log(job, "info", "[%zu/%zu] %s", number, total, step->title);
            job->forced |= step->force;
            if (!kinds[step->kind].run(&(struct doing){&stages[i], stages, step}, err))
                return error_prefix(err, "step %zu (%.160s)", number, step->title);
        }
    }
    return true;
}

static uint64_t size_of_layers(const struct stage *stage)
{
    uint64_t size = 0;
    struct stat status;
    for (size_t i = 0; i < stage->layer_count; i++)
        size += stat(stage->layers[i], &status) == 0 ? (uint64_t)status.st_size : 0;
    return size;
}

static bool publish(struct job *job, const struct stage *stage, struct error *err)
{
    const Cube__BuildOrder *order = job->order;
    const Cube__BuildRecipe *recipe = order->recipe;
    /* An inherited ready command would wait for a server that no longer starts. */
    bool own_start = *recipe->start_command;
    Cube__TemplateManifest manifest = CUBE__TEMPLATE_MANIFEST__INIT;
    manifest.version = TEMPLATE_FORMAT;
    manifest.team = order->team;
    manifest.layers = (char **)stage->digests;
    manifest.n_layers = stage->layer_count;
    manifest.user = stage->user;
    manifest.workdir = stage->workdir;
    manifest.start_command = own_start ? recipe->start_command : stage->start_command;
    manifest.start_user = own_start ? "" : stage->start_user;
    manifest.ready_command =
        own_start || *recipe->ready_command ? recipe->ready_command : stage->ready_command;
    manifest.resources = order->resources;
    manifest.backend = order->backend;
    manifest.pool = recipe->pool;
    manifest.environment = stage_variables(stage, false, &manifest.n_environment);

    job->progress->size_bytes = size_of_layers(stage);
    job_enter(job, "finalize");
    job_log(job, "info", "[finalize] Start the template%s%s", *manifest.start_command ? ": " : "",
            manifest.start_command);
    bool added = template_add(order->build_id, &manifest, stage->layers, job->scratch, err);
    stage_free_variables(manifest.environment, manifest.n_environment);
    if (added && pool_prepare(order->build_id, backend_named(order->backend), job_output, job, err))
        return true;
    pool_forget(order->build_id);
    template_remove(order->build_id);
    return error_prefix(err, "start the template");
}

bool recipe_build(struct job *job, struct error *err)
{
    size_t count = job->order->recipe->n_stages;
    auto_free struct stage *stages = xcalloc(count, sizeof *stages);
    for (size_t i = 0; i < count; i++)
        stage_init(&stages[i], job);
    bool built = build_stages(job, stages, err) && publish(job, &stages[count - 1], err);
    for (size_t i = 0; i < count; i++)
        stage_clear(&stages[i]);
    return built;
}
