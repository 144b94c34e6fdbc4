#include "nodelet/build/service.h"

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "nodelet/backend/backend.h"
#include "nodelet/build/cache.h"
#include "nodelet/build/maker.h"
#include "nodelet/build/recipe.h"
#include "nodelet/build/settings.h"
#include "nodelet/build/upload.h"
#include "nodelet/machine/files.h"
#include "nodelet/pool/pool.h"
#include "nodelet/template/template.h"

enum {
    /* How long the scheduler has to fetch the outcome of a build. */
    OUTCOME_KEPT_MS = 10 * 60 * 1000,
};

/* By build id. */
static struct table jobs;
static int64_t running;
static struct task_signal room;

static void run_job(void *argument)
{
    struct job *job = argument;
    if (running >= build_settings.parallel)
        job_log(job, "info", "Waiting for other builds on the node");
    while (running >= build_settings.parallel && !job->cancelled)
        task_signal_wait(&room, TASK_FOREVER);

    running++;
    struct error err;
    bool built = (!job->cancelled || error_set(&err, ERROR_CANCELLED, "cancelled")) &&
                 folder_make(job->scratch, 0700, &err) && recipe_build(job, &err);
    files_remove(job->scratch);
    running--;
    task_signal_notify(&room);
    log_info("build %s %s", job->order->build_id, built ? "is ready" : "failed");
    job_end(job, built ? NULL : &err);
    cache_collect();
}

static bool handle_start(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)call, (void)context;
    const Cube__BuildOrder *order = message;
    if (!text_is_name(order->build_id, TEMPLATE_NAME_MAX) || !order->resources)
        return error_set(err, ERROR_INVALID, "the build has no id or no resources");
    if (!backend_find(order->backend, err) || !recipe_check(order->recipe, err))
        return false;
    if (!table_get(&jobs, order->build_id)) {
        struct job *job = job_new(order);
        table_put(&jobs, order->build_id, job);
        task_start(run_job, job);
    }
    return true;
}

static bool handle_watch(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)context;
    const Cube__TemplateBuildQuery *query = message;
    int64_t deadline = deadline_after(query->wait_ms);
    for (;;) {
        struct job *job = table_get(&jobs, query->build_id);
        if (!job)
            return error_set(err, ERROR_NOT_FOUND, "the node has no build %s", query->build_id);
        Cube__BuildProgress part = *job->progress;
        if (!job->ended_at && part.n_log <= query->offset && deadline_left(deadline) > 0) {
            task_signal_wait(&job->changed, deadline_left(deadline));
            continue;
        }
        size_t skipped = MIN(query->offset, part.n_log);
        part.n_log = MIN(part.n_log - skipped, query->limit);
        part.log = part.n_log ? part.log + skipped : NULL;
        return rpc_reply(call, &part);
    }
}

static bool job_needs(const struct job *job, const char *id)
{
    const Cube__BuildRecipe *recipe = job->order->recipe;
    bool needs = text_equal(job->order->build_id, id);
    for (size_t i = 0; i < recipe->n_stages; i++)
        needs |= text_equal(recipe->stages[i]->template_name, id);
    return needs && !job->ended_at;
}

static void remove_unless_wanted(const char *id, void *wanted)
{
    const struct job *job;
    table_foreach (job, &jobs)
        if (job_needs(job, id))
            return;
    if (table_get(wanted, id))
        return;
    pool_forget(id);
    template_remove(id);
}

static bool handle_retain(struct rpc_call *call, const void *message, void *context,
                          struct error *err)
{
    (void)call, (void)context, (void)err;
    const Cube__BuildRetention *retention = message;
    struct table wanted = {0};
    for (size_t i = 0; i < retention->n_build_ids; i++)
        table_put(&wanted, retention->build_ids[i], retention->build_ids[i]);

    struct job *job;
    table_foreach (job, &jobs) {
        bool is_wanted = table_get(&wanted, job->order->build_id);
        if (!job->ended_at && !is_wanted)
            job_cancel(job);
        else if (job->ended_at &&
                 (!is_wanted || clock_monotonic_ms() - job->ended_at > OUTCOME_KEPT_MS))
            job_free(table_remove(&jobs, job->order->build_id));
    }
    task_signal_notify(&room);
    template_each(remove_unless_wanted, &wanted);
    table_clear(&wanted, NULL);
    cache_collect();
    return true;
}

static bool handle_make_builtin(struct rpc_call *call, const void *message, void *context,
                                struct error *err)
{
    (void)context;
    const char *name = ((const Cube__TemplateRef *)message)->name;
    auto_template struct template_info *info = maker_open(name, err);
    /* A team's build must not pass for one, by its id. */
    auto_message Cube__TemplateManifest *manifest = info ? builtin_load(name, NULL, err) : NULL;
    return manifest && rpc_reply(call, manifest);
}

bool builder_start(struct rpc_server *server, struct error *err)
{
    static const struct rpc_method methods[] = {
        {"Start", handle_start},
        {"Watch", handle_watch},
        {"Retain", handle_retain},
        {"MakeBuiltin", handle_make_builtin},
    };
    auto_free char *scratch = paths_in_home("node/builds");
    if (!tree_remove(scratch, err) || !folder_make(scratch, 0700, err) || !cache_open(err))
        return false;
    rpc_server_add(server, &cube__builder__descriptor, methods, ARRAY_SIZE(methods), NULL);
    upload_serve(server);
    return true;
}
