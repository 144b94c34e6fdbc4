#include "scheduler/template/builds.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "scheduler/node/registry.h"
#include "scheduler/shared/source.h"
#include "scheduler/store/store.h"
#include "scheduler/team/storage.h"
#include "scheduler/team/team.h"
#include "scheduler/template/listing.h"
#include "scheduler/template/origin.h"
#include "scheduler/template/retention.h"

enum {
    TAGS_MAX = 1000, /* a template */
    UUID_SIZE = 37,
    TEMPLATE_ID_SIZE = 21,
    WATCH_MS = 20 * 1000,
    RETRY_MS = 500,
    /* A build fails once its node has been out of reach for this long. */
    NODE_SILENCE_MS = 2 * 60 * 1000,
};

static struct settings {
    struct config_list images;
    int64_t max_templates, max_builds, max_pool, max_cpus, max_memory, max_disk;
} settings;

static const struct config_key keys[] = {
    {"images", CONFIG_LIST, offsetof(struct settings, images), "", .check = origin_check_rule},
    {"max_templates", CONFIG_INT, offsetof(struct settings, max_templates), "1000", 0, 100000,
     NULL},
    {"max_builds", CONFIG_INT, offsetof(struct settings, max_builds), "20", 0, 1000, NULL},
    {"max_pool", CONFIG_INT, offsetof(struct settings, max_pool), "8", 0, 1000, NULL},
    {"max_cpus", CONFIG_INT, offsetof(struct settings, max_cpus), "8", 1, 255, NULL},
    {"max_memory", CONFIG_SIZE, offsetof(struct settings, max_memory), "16G", MIB, 1024 * GIB,
     NULL},
    {"max_disk", CONFIG_SIZE, offsetof(struct settings, max_disk), "64G", MIB, 4096 * GIB, NULL},
};

/* Notified whenever the end of a build has been stored. */
static struct task_signal recorded;

struct build {
    char id[UUID_SIZE], node[CATALOGUE_ID_SIZE], backend[CATALOGUE_ID_SIZE];
    Cube__BuildState state;
    Cube__TemplateResources resources;
};

bool builds_configure(struct error *err)
{
    return config_read("templates", keys, ARRAY_SIZE(keys), &settings, err);
}

char *builds_tag_list(const char *template_id, char *const *tags, size_t count, struct error *err)
{
    auto_json json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        if (!listing_check_name("tag", tags[i], err))
            return NULL;
        json_array_append_new(list, json_string(tags[i]));
    }
    auto_free char *text = json_dumps(list, JSON_COMPACT);
    int64_t others = 0;
    if (template_id && !store_read_int(SQL("SELECT count(*) FROM template_tags WHERE template = ?"
                                           " AND tag NOT IN (SELECT value FROM json_each(?))",
                                           template_id, text),
                                       &others, err))
        return NULL;
    if (count == 0 || (size_t)others + count > TAGS_MAX) {
        error_format(err, ERROR_INVALID, "give at least one tag; a template may have %d", TAGS_MAX);
        return NULL;
    }
    return take_pointer(&text);
}

static void new_uuid(char id[UUID_SIZE])
{
    random_hex(id, UUID_SIZE);
    id[8] = id[13] = id[18] = id[23] = '-';
    id[14] = '4';
    id[19] = '8';
}

static bool check_resources(const Cube__TemplateResources *asked, struct error *err)
{
    const struct {
        const char *name;
        int64_t value, max;
    } limits[] = {
        {"cpuCount", asked->cpus, settings.max_cpus},
        {"memoryMB", asked->memory_mb, settings.max_memory >> 20},
        {"minFreeDiskMb", asked->disk_mb, settings.max_disk >> 20},
    };
    for (size_t i = 0; i < ARRAY_SIZE(limits); i++)
        if (limits[i].value > limits[i].max)
            return error_set(err, ERROR_INVALID, "%s is over this cluster's limit of %lld",
                             limits[i].name, (long long)limits[i].max);
    return true;
}

/* The team's template of that name, which is made if it is new. */
static bool find_or_add(const char *team, const char *name, struct listing *listing,
                        struct error *err)
{
    const char *slash = strchr(name, '/');
    if (slash) {
        if (text_after(name, team) != slash)
            return error_set(err, ERROR_INVALID, "'%.200s' is not a name of the team '%s'", name,
                             team);
        name = slash + 1;
    }
    if (!listing_check_name("template name", name, err))
        return false;
    if (catalogue_has_name(team, name))
        return listing_find_own(team, name, listing, err);

    char id[TEMPLATE_ID_SIZE];
    random_id(id, sizeof id);
    if (!store_write(SQL("INSERT OR IGNORE INTO templates (id, team, name, created_at, updated_at)"
                         " SELECT ?1, ?2, ?3, ?4, ?4"
                         " WHERE (SELECT count(*) FROM templates WHERE team = ?2) < ?5",
                         id, team, name, clock_wall_ms(), settings.max_templates),
                     NULL, err))
        return false;
    return listing_find_own(team, name, listing, NULL) ||
           error_set(err, ERROR_FORBIDDEN, "the team has its limit of %lld templates",
                     (long long)settings.max_templates);
}

/* A build runs the team's code, so it is held to the team's isolation. It takes no room. */
static const char *place_build(const char *team_name, struct placement_request *request,
                               struct error *err)
{
    const Cube__Team *team = team_find(team_name, err);
    request->team = team_name;
    return team && team_constrain(team, request, err) ? node_place(request, err) : NULL;
}

/* The node that has the team's uploads and cached steps, on the heap; or NULL. */
static char *last_builder(const char *team)
{
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT node FROM template_builds b JOIN templates t ON t.id = b.template"
                       " WHERE team = ? ORDER BY b.created_at DESC LIMIT 1",
                       team));
    return store_next(&rows) ? xstrdup(store_text(&rows, 0)) : NULL;
}

static bool handle_request(struct rpc_call *call, const void *message, void *context,
                           struct error *err)
{
    (void)context;
    const Cube__TemplateBuildRequest *request = message;
    const Cube__TemplateResources *resources = request->resources;
    if (!resources)
        return error_set(err, ERROR_INVALID, "the build has no resources");
    char *const *tags = request->n_tags ? request->tags : (char *const[]){DEFAULT_TAG};
    size_t tag_count = MAX(request->n_tags, 1);

    struct listing listing;
    bool known = listing_find(request->team, request->name, &listing, NULL);
    auto_free char *tag_list = builds_tag_list(known ? listing.id : NULL, tags, tag_count, err);
    auto_free char *cached = last_builder(request->team);
    struct placement_request place = {.backend = request->backend, .prefer = cached};
    const char *node;
    if (!tag_list || !check_resources(resources, err) ||
        !(node = place_build(request->team, &place, err)) ||
        !find_or_add(request->team, request->name, &listing, err))
        return false;

    char id[UUID_SIZE];
    new_uuid(id);
    int64_t now = clock_wall_ms();
    const struct store_statement *changes[] = {
        SQL("INSERT INTO template_builds"
            " (id, template, node, cpus, memory_mb, disk_mb, created_at, tags, backend)"
            " SELECT ?, id, ?, ?, ?, ?, ?, ?, ? FROM templates WHERE id = ?",
            id, node, resources->cpus, resources->memory_mb, resources->disk_mb, now, tag_list,
            request->backend, listing.id),
        SQL("UPDATE templates SET build_count = build_count + 1, updated_at = ? WHERE id = ?", now,
            listing.id),
    };
    if (!store_write_all(changes, ARRAY_SIZE(changes), NULL, err))
        return false;

    Cube__TemplateBuild build = CUBE__TEMPLATE_BUILD__INIT, *builds[] = {&build};
    build.id = id;
    Cube__TemplateRecord record = CUBE__TEMPLATE_RECORD__INIT;
    record.id = listing.id;
    record.team = listing.team;
    record.name = listing.name;
    record.is_public = listing.is_public;
    record.builds = builds;
    record.n_builds = 1;
    return rpc_reply(call, &record);
}

static bool find_build(const char *team, const char *name, const char *id, struct build *build,
                       struct error *err)
{
    struct listing listing;
    if (!listing_find_own(team, name, &listing, err))
        return false;
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT node, state, cpus, memory_mb, disk_mb, backend FROM template_builds"
                       " WHERE template = ? AND id = ?",
                       listing.id, id));
    if (!store_next(&rows))
        return store_done(&rows, err) &&
               error_set(err, ERROR_NOT_FOUND, "build '%.64s' not found", id);
    text_copy(build->id, sizeof build->id, id);
    text_copy(build->node, sizeof build->node, store_text(&rows, 0));
    text_copy(build->backend, sizeof build->backend, store_text(&rows, 5));
    build->state = (Cube__BuildState)store_int(&rows, 1);
    cube__template_resources__init(&build->resources);
    build->resources.cpus = (uint32_t)store_int(&rows, 2);
    build->resources.memory_mb = (uint32_t)store_int(&rows, 3);
    build->resources.disk_mb = (uint32_t)store_int(&rows, 4);
    return true;
}

/* The first end that is recorded stands. */
static bool record_end(const char *id, const Cube__BuildProgress *outcome, struct error *err)
{
    int64_t now = clock_wall_ms();
    const struct store_statement *changes[] = {
        SQL("INSERT OR REPLACE INTO template_tags SELECT template, value, b.id, ?"
            " FROM template_builds b, json_each(b.tags) WHERE b.id = ? AND finished_at = 0 AND ?",
            now, id, outcome->state == CUBE__BUILD_STATE__BUILD_READY),
        SQL("UPDATE template_builds SET state = ?, finished_at = ?, outcome = ?, size_bytes = ?"
            " WHERE id = ? AND finished_at = 0",
            outcome->state, now, sql_message(outcome), outcome->size_bytes, id),
    };
    if (!store_write_all(changes, ARRAY_SIZE(changes), NULL, err))
        return false;
    task_signal_notify(&recorded);
    retention_run();
    return true;
}

static bool record_failure(const char *id, const char *reason, struct error *err)
{
    Cube__BuildProgress outcome = CUBE__BUILD_PROGRESS__INIT;
    outcome.state = CUBE__BUILD_STATE__BUILD_FAILED;
    outcome.reason = (char *)reason;
    return record_end(id, &outcome, err);
}

static Cube__BuildProgress *watch(const struct build *build, uint32_t offset, uint32_t limit,
                                  uint32_t wait_ms, struct error *err)
{
    Cube__TemplateBuildQuery query = CUBE__TEMPLATE_BUILD_QUERY__INIT;
    query.build_id = (char *)build->id;
    query.offset = offset;
    query.limit = limit;
    query.wait_ms = wait_ms;
    Cube__BuildProgress *progress = NULL;
    node_call(build->node, &cube__builder__descriptor, "Watch", &query, &progress,
              &(struct rpc_options){.read_only = true}, err);
    return progress;
}

static bool is_over(Cube__BuildState state)
{
    return state == CUBE__BUILD_STATE__BUILD_READY || state == CUBE__BUILD_STATE__BUILD_FAILED;
}

/* A template gets its name only once it can start on any node. */
static bool publish_and_record(const struct build *build, const Cube__BuildProgress *progress,
                               struct error *err)
{
    Cube__BuildProgress outcome = *progress;
    struct error failure;
    if (outcome.state == CUBE__BUILD_STATE__BUILD_READY &&
        !source_publish(BUNDLE_KIND(TEMPLATE), build->id, build->node, &failure)) {
        outcome.state = CUBE__BUILD_STATE__BUILD_FAILED;
        outcome.reason = failure.message;
        outcome.step = "finalize";
    }
    return record_end(build->id, &outcome, err);
}

/* Waits for a running build to end, and records that. */
static void follow(void *argument)
{
    auto_free struct build *build = argument;
    int64_t heard_at = clock_monotonic_ms();
    for (bool over = false;;) {
        struct error err;
        auto_message Cube__BuildProgress *progress =
            watch(build, over ? 0 : UINT32_MAX, UINT32_MAX, WATCH_MS, &err);
        if (progress && !over) {
            heard_at = clock_monotonic_ms();
            over = is_over(progress->state);
            continue;
        }

        bool silent = clock_monotonic_ms() - heard_at > NODE_SILENCE_MS * time_scale();
        if (progress || err.code == ERROR_NOT_FOUND || silent) {
            if (progress ? publish_and_record(build, progress, &err)
                         : record_failure(build->id, "the node stopped during the build", &err))
                return;
            log_error("record the end of build %s: %s", build->id, err.message);
        }
        task_sleep(RETRY_MS);
    }
}

static bool send_order(const struct build *build, Cube__BuildOrder *order, struct error *err)
{
    struct placement_request place = {.backend = build->backend, .node = build->node};
    if (!place_build(order->team, &place, err))
        return false;
    auto_free char *backend = order->backend =
        xstrdup(placement_backend(node_info(build->node), &place));
    return node_call(build->node, &cube__builder__descriptor, "Start", order, NULL, NULL, err);
}

static bool handle_start(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)call, (void)context;
    const Cube__TemplateBuildStart *request = message;
    if (!request->recipe)
        return error_set(err, ERROR_INVALID, "the build has no recipe");
    if (request->recipe->pool > settings.max_pool)
        return error_set(err, ERROR_INVALID, "pool is over this cluster's limit of %lld",
                         (long long)settings.max_pool);
    struct build build;
    int64_t running, changed;
    auto_message Cube__BuildRecipe *recipe = message_copy(request->recipe);
    if (!find_build(request->team, request->name, request->build_id, &build, err) ||
        !origin_resolve(&settings.images, request->team, recipe, err) ||
        !source_check_store(build.node, err) || !origin_provide(recipe, build.node, err))
        return false;
    task_mutex_hold(retention_lock());
    if (!store_read_int(SQL("SELECT count(*) FROM template_builds b JOIN templates t"
                            " ON t.id = b.template WHERE state = ? AND team = ?",
                            CUBE__BUILD_STATE__BUILD_RUNNING, request->team),
                        &running, err))
        return false;
    if (!storage_check(request->team, 0, err))
        return false;
    if (running >= settings.max_builds)
        return error_set(err, ERROR_QUOTA, "the team has its limit of %lld builds running",
                         (long long)settings.max_builds);
    if (!store_write(
            SQL("UPDATE template_builds SET state = ?, stored = 1 WHERE id = ? AND state = ?",
                CUBE__BUILD_STATE__BUILD_RUNNING, build.id, CUBE__BUILD_STATE__BUILD_WAITING),
            &changed, err))
        return false;
    if (changed == 0)
        return error_set(err, ERROR_CONFLICT, "build %s has been started already", build.id);

    Cube__BuildOrder order = CUBE__BUILD_ORDER__INIT;
    order.team = request->team;
    order.build_id = build.id;
    order.resources = &build.resources;
    order.recipe = recipe;
    if (!send_order(&build, &order, err) && record_failure(build.id, err->message, NULL))
        return false;
    task_start(follow, xmemdup(&build, sizeof build));
    return true;
}

static bool reply_with_outcome(struct rpc_call *call, const Cube__TemplateBuildQuery *query,
                               struct error *err)
{
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT outcome FROM template_builds WHERE id = ?", query->build_id));
    auto_message Cube__BuildProgress *outcome =
        store_next(&rows) ? store_message(&rows, 0, &cube__build_progress__descriptor) : NULL;
    if (!outcome)
        return store_done(&rows, err) && error_set(err, ERROR_CORRUPT, "the build has no outcome");
    Cube__BuildProgress part = *outcome;
    size_t skipped = MIN(query->offset, part.n_log);
    part.n_log = MIN(part.n_log - skipped, query->limit);
    part.log = part.n_log ? part.log + skipped : NULL;
    return rpc_reply(call, &part);
}

static bool handle_status(struct rpc_call *call, const void *message, void *context,
                          struct error *err)
{
    (void)context;
    const Cube__TemplateBuildQuery *query = message;
    Cube__BuildProgress quiet = CUBE__BUILD_PROGRESS__INIT;
    int64_t deadline = deadline_after(MIN(query->wait_ms, WATCH_MS));
    for (bool asked = false;; asked = true) {
        struct build build;
        if (!find_build(query->team, query->name, query->build_id, &build, err))
            return false;
        if (is_over(build.state))
            return reply_with_outcome(call, query, err);
        quiet.state = build.state;
        if (build.state == CUBE__BUILD_STATE__BUILD_WAITING)
            return rpc_reply(call, &quiet);

        if (asked) {
            if (!task_signal_wait(&recorded, deadline_left(deadline)))
                return rpc_reply(call, &quiet);
            continue;
        }
        /* A client hears of the end only once it is recorded and the name has moved. */
        auto_message Cube__BuildProgress *progress =
            watch(&build, query->offset, query->limit, (uint32_t)deadline_left(deadline), NULL);
        if (progress && !is_over(progress->state))
            return rpc_reply(call, progress);
        if (progress)
            deadline = deadline_after(WATCH_MS);
    }
}

static bool handle_cancel(struct rpc_call *call, const void *message, void *context,
                          struct error *err)
{
    (void)call, (void)context;
    const Cube__TemplateBuildQuery *query = message;
    struct build build;
    if (!find_build(query->team, query->name, query->build_id, &build, err))
        return false;
    if (is_over(build.state))
        return error_set(err, ERROR_CONFLICT, "build %s has ended already", build.id);
    return record_failure(build.id, "the build was cancelled", err);
}

bool builds_start(struct rpc_server *server, struct error *err)
{
    static const struct rpc_method methods[] = {
        {"RequestBuild", handle_request},
        {"StartBuild", handle_start},
        {"BuildStatus", handle_status},
        {"CancelBuild", handle_cancel},
    };
    rpc_server_add(server, &cube__templates__descriptor, methods, ARRAY_SIZE(methods), NULL);

    auto_rows struct store_rows rows = store_read(SQL(
        "SELECT id, node FROM template_builds WHERE state = ?", CUBE__BUILD_STATE__BUILD_RUNNING));
    while (store_next(&rows)) {
        struct build *build = xnew(struct build);
        text_copy(build->id, sizeof build->id, store_text(&rows, 0));
        text_copy(build->node, sizeof build->node, store_text(&rows, 1));
        task_start(follow, build);
    }
    return store_done(&rows, err);
}
