#include "api-gw/frame/field.h"
#include "api-gw/sandbox/routes.h"
#include "api-gw/sandbox/view.h"
#include "common/base/alloc.h"
#include "common/base/text.h"

enum {
    METRICS_SANDBOXES_MAX = 100,
    LOG_ENTRIES_MAX = 1000,
};

static const char *const levels[] = {"debug", "info", "warn", "error"};

static bool fetch(const Cube__SandboxRef *ref, const char *method, void *reply, struct error *err)
{
    return api_call(&cube__sandboxes__descriptor, method, ref, reply, API_CALL_READ, err);
}

static json_t *view_metric(const Cube__NodeMetric *sample)
{
    /* Comparisons with a NaN are false, so that becomes 0. */
    double cpu = sample->cpu_used_percent > 0 ? MIN(sample->cpu_used_percent, 100) : 0;
    return json_pack("{so sI sI sf sI sI sI sI sI}", "timestamp", field_from_time(sample->time_ms),
                     "timestampUnix", (json_int_t)sample->time_ms / 1000, "cpuCount",
                     (json_int_t)sample->cpu_count, "cpuUsedPct", cpu, "memUsed",
                     (json_int_t)sample->memory_used, "memTotal", (json_int_t)sample->memory_total,
                     "memCache", (json_int_t)sample->memory_cache, "diskUsed",
                     (json_int_t)sample->disk_used, "diskTotal", (json_int_t)sample->disk_total);
}

static bool get_metrics(struct api_request *request, struct error *err)
{
    int64_t start = 0, end = INT64_MAX;
    if (!api_query_int(request, "start", 0, INT64_MAX, &start, err) ||
        !api_query_int(request, "end", start, INT64_MAX, &end, err))
        return false;
    Cube__SandboxRef ref = sandbox_ref(request);
    auto_message Cube__NodeMetrics *metrics = NULL;
    if (!fetch(&ref, "Metrics", &metrics, err))
        return false;
    json_t *views = json_array();
    for (size_t i = 0; i < metrics->n_samples; i++) {
        int64_t second = metrics->samples[i]->time_ms / 1000;
        if (second >= start && second <= end)
            json_array_append_new(views, view_metric(metrics->samples[i]));
    }
    return api_reply(request, 200, views);
}

/* A sandbox that is unknown, or has no sample yet, is left out. */
static bool add_latest_metric(const Cube__SandboxRef *ref, json_t *latest, struct error *err)
{
    auto_message Cube__NodeMetrics *metrics = NULL;
    if (!fetch(ref, "Metrics", &metrics, err))
        return err->code == ERROR_NOT_FOUND;
    if (metrics->n_samples > 0)
        json_object_set_new(latest, ref->id, view_metric(metrics->samples[metrics->n_samples - 1]));
    return true;
}

static bool get_latest_metrics(struct api_request *request, struct error *err)
{
    const char *given = api_query(request, "sandbox_ids");
    if (text_empty(given))
        return error_set(err, ERROR_INVALID, "sandbox_ids is required");
    auto_free char *ids = xstrdup(given);
    auto_json json_t *latest = json_object();
    Cube__SandboxRef ref = CUBE__SANDBOX_REF__INIT;
    ref.team = (char *)request->team;
    char *rest = ids;
    for (size_t count = 0; (ref.id = strsep(&rest, ",")); count++) {
        if (count == METRICS_SANDBOXES_MAX)
            return error_set(err, ERROR_INVALID, "sandbox_ids takes at most %d ids",
                             METRICS_SANDBOXES_MAX);
        if (!add_latest_metric(&ref, latest, err))
            return false;
    }
    return api_reply(request, 200, json_pack("{sO}", "sandboxes", latest));
}

/* Its place in `levels`, or -1. */
static int level_rank(const char *level)
{
    for (size_t i = 0; i < ARRAY_SIZE(levels); i++) {
        if (text_equal(levels[i], level))
            return (int)i;
    }
    return -1;
}

struct log_filter {
    int64_t from_ms, limit;
    bool backward;
    int least_rank;
    const char *search;
};

static bool read_log_filter(const struct api_request *request, const char *from_name,
                            struct log_filter *filter, struct error *err)
{
    const char *direction = api_query(request, "direction");
    const char *level = api_query(request, "level"), *search = api_query(request, "search");
    filter->backward = direction && text_equal(direction, "backward");
    filter->from_ms = filter->backward ? INT64_MAX : 0;
    filter->limit = LOG_ENTRIES_MAX;
    filter->least_rank = level ? level_rank(level) : 0;
    filter->search = search ? search : "";
    if (direction && !filter->backward && !text_equal(direction, "forward"))
        return error_set(err, ERROR_INVALID, "direction must be forward or backward");
    if (filter->least_rank < 0)
        return error_set(err, ERROR_INVALID, "level must be debug, info, warn or error");
    return api_query_int(request, from_name, 0, INT64_MAX, &filter->from_ms, err) &&
           api_query_int(request, "limit", 0, LOG_ENTRIES_MAX, &filter->limit, err);
}

/* `from_name` is the parameter that says where to begin. */
static json_t *read_logs(const struct api_request *request, const char *from_name,
                         struct error *err)
{
    struct log_filter filter;
    Cube__SandboxRef ref = sandbox_ref(request);
    auto_message Cube__NodeLogs *logs = NULL;
    if (!read_log_filter(request, from_name, &filter, err) || !fetch(&ref, "Logs", &logs, err))
        return NULL;
    json_t *views = json_array();
    for (size_t i = 0; i < logs->n_entries && json_array_size(views) < (size_t)filter.limit; i++) {
        const Cube__NodeLogEntry *entry =
            logs->entries[filter.backward ? logs->n_entries - 1 - i : i];
        bool in_range =
            filter.backward ? entry->time_ms <= filter.from_ms : entry->time_ms >= filter.from_ms;
        int rank = MAX(level_rank(entry->level), 0);
        if (in_range && rank >= filter.least_rank && strstr(entry->message, filter.search))
            json_array_append_new(views,
                                  json_pack("{so ss so s{}}", "timestamp",
                                            field_from_time(entry->time_ms), "level", levels[rank],
                                            "message", json_text(entry->message), "fields"));
    }
    return views;
}

static bool get_logs_v1(struct api_request *request, struct error *err)
{
    json_t *entries = read_logs(request, "start", err);
    if (!entries)
        return false;
    json_t *lines = json_array(), *entry;
    size_t index;
    json_array_foreach (entries, index, entry) {
        /* E2B's CLI reads each line as JSON. */
        auto_free char *line = json_dumps(entry, JSON_COMPACT);
        json_array_append_new(lines, json_pack("{sO ss}", "timestamp",
                                               json_object_get(entry, "timestamp"), "line", line));
    }
    return api_reply(request, 200, json_pack("{so so}", "logs", lines, "logEntries", entries));
}

static bool get_logs_v2(struct api_request *request, struct error *err)
{
    json_t *entries = read_logs(request, "cursor", err);
    return entries && api_reply(request, 200, json_pack("{so}", "logs", entries));
}

static const struct api_route routes[] = {
    {"GET", "/sandboxes/metrics", API_READ, API_NO_BODY, get_latest_metrics},
    {"GET", "/sandboxes/{sandboxID}/metrics", API_READ, API_NO_BODY, get_metrics},
    {"GET", "/sandboxes/{sandboxID}/logs", API_READ, API_LIST, get_logs_v1},
    {"GET", "/v2/sandboxes/{sandboxID}/logs", API_READ, API_LIST, get_logs_v2},
};

void sandbox_watch_routes_add(void)
{
    api_add_routes(routes, ARRAY_SIZE(routes));
}
