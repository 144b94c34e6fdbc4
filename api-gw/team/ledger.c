#include "api-gw/frame/audit.h"
#include "api-gw/frame/field.h"
#include "api-gw/frame/page.h"
#include "api-gw/team/routes.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "proto/ledger.pb-c.h"

enum {
    HOUR_MS = 3600 * 1000,
    DAY_HOURS = 24,
    DEFAULT_DAYS = 30,
    STEPS_MAX = 1000,
};

static bool read_time(const struct api_request *request, const char *name, int64_t *time,
                      struct error *err)
{
    const char *text = api_query(request, name);
    return !text || (clock_parse(text, time) && *time >= 0) ||
           error_set(err, ERROR_INVALID, "%s must be an RFC 3339 time from 1970 on", name);
}

/* Widens the range to whole steps of `hours`. */
static bool read_range(const struct api_request *request, int64_t hours, Cube__MeterQuery *query,
                       struct error *err)
{
    int64_t end = clock_wall_ms(), step_ms = hours * HOUR_MS;
    if (!read_time(request, "end", &end, err))
        return false;
    int64_t start = MAX(end - (int64_t)DEFAULT_DAYS * DAY_HOURS * HOUR_MS, 0);
    if (!read_time(request, "start", &start, err))
        return false;
    if (start >= end)
        return error_set(err, ERROR_INVALID, "start must be before end");
    cube__meter_query__init(query);
    query->start = start / step_ms * hours;
    query->step = hours;
    query->steps = (uint32_t)((end + step_ms - 1) / step_ms - start / step_ms);
    return true;
}

static json_t *view_reading(const Cube__MeterReading *reading, int64_t hour)
{
    return json_pack("{so sf sf sf}", "start", field_from_time(hour * HOUR_MS), "cpuSeconds",
                     (double)reading->cpu_ms / 1e3, "gibSeconds", (double)reading->mib_ms / 1024e3,
                     "sandboxSeconds", (double)reading->sandbox_ms / 1e3);
}

static json_t *view_total(const Cube__MeterReport *report, const Cube__MeterQuery *query)
{
    Cube__MeterReading total = CUBE__METER_READING__INIT;
    for (size_t i = 0; i < report->n_steps; i++) {
        total.sandbox_ms += report->steps[i]->sandbox_ms;
        total.cpu_ms += report->steps[i]->cpu_ms;
        total.mib_ms += report->steps[i]->mib_ms;
    }
    json_t *view = json_pack("{ss}", "teamID", report->team);
    json_object_update_new(view, view_reading(&total, query->start));
    json_object_set_new(view, "end",
                        field_from_time((query->start + query->step * query->steps) * HOUR_MS));
    return view;
}

static bool get_team_usage(struct api_request *request, struct error *err)
{
    const char *team = api_param(request, "teamID"), *step = api_query(request, "step");
    if (!team_check_visible(request, team, err))
        return false;
    bool hourly = step && text_equal(step, "hour");
    if (step && !hourly && !text_equal(step, "day"))
        return error_set(err, ERROR_INVALID, "step must be hour or day");
    Cube__MeterQuery query;
    if (!read_range(request, hourly ? 1 : DAY_HOURS, &query, err))
        return false;
    if (query.steps > STEPS_MAX)
        return error_set(err, ERROR_INVALID, "from start to end is %u steps, and the limit is %d",
                         query.steps, STEPS_MAX);
    query.team = (char *)team;
    auto_message Cube__MeterReportList *list = NULL;
    if (!api_call(&cube__ledger__descriptor, "Usage", &query, &list, API_CALL_READ, err))
        return false;
    if (list->n_reports != 1)
        return error_set(err, ERROR_NOT_FOUND, "team %.64s was not found", team);

    const Cube__MeterReport *report = list->reports[0];
    json_t *view = view_total(report, &query), *steps = json_array();
    for (size_t i = 0; i < report->n_steps; i++)
        json_array_append_new(
            steps, view_reading(report->steps[i], query.start + (int64_t)i * query.step));
    json_object_set_new(view, "steps", steps);
    return api_reply(request, 200, view);
}

static bool list_usage(struct api_request *request, struct error *err)
{
    Cube__MeterQuery query;
    if (!read_range(request, 1, &query, err))
        return false;
    query.team = request->access == API_OPERATOR ? "" : (char *)request->team;
    query.step = query.steps;
    query.steps = 1;
    auto_message Cube__MeterReportList *list = NULL;
    if (!api_call(&cube__ledger__descriptor, "Usage", &query, &list, API_CALL_READ, err))
        return false;
    json_t *views = json_array();
    for (size_t i = 0; i < list->n_reports; i++)
        json_array_append_new(views, view_total(list->reports[i], &query));
    return api_reply(request, 200, views);
}

static json_t *text_if_any(const char *text)
{
    return *text ? json_text(text) : NULL;
}

static json_t *view_entry(const Cube__AuditEntry *entry)
{
    return json_pack("{so so so so so so so so so so si so* so* so* so*}", "id",
                     json_sprintf("%jd", (intmax_t)entry->id), "time", field_from_time(entry->time),
                     "teamID", json_text(entry->team), "keyID", json_text(entry->key_id), "keyName",
                     json_text(entry->key_name), "keyTeamID", json_text(entry->key_team), "address",
                     json_text(entry->address), "requestID", json_text(entry->request_id), "method",
                     json_text(entry->method), "path", json_text(entry->path), "status",
                     (int)entry->status, "object", text_if_any(entry->object), "detail",
                     json_loads(entry->detail, 0, NULL), "message", text_if_any(entry->message),
                     "skipped", entry->skipped ? json_integer((json_int_t)entry->skipped) : NULL);
}

static bool list_audit(struct api_request *request, struct error *err)
{
    const char *team = api_query(request, "teamID"), *outcome = api_query(request, "outcome");
    if (text_empty(team))
        team = request->access == API_OPERATOR ? "" : request->team;
    struct page page;
    if (!team_check_visible(request, team, err) || !page_read(request, &page, err))
        return false;
    Cube__AuditQuery query = CUBE__AUDIT_QUERY__INIT;
    query.team = (char *)team;
    query.done = !outcome || text_equal(outcome, "done");
    query.refused = !outcome || text_equal(outcome, "refused");
    query.after = page.after;
    query.limit = page.limit;
    if (!query.done && !query.refused)
        return error_set(err, ERROR_INVALID, "outcome must be done or refused");

    audit_flush();
    auto_message Cube__AuditPage *found = NULL;
    if (!api_call(&cube__ledger__descriptor, "ListAudit", &query, &found, API_CALL_READ, err))
        return false;
    json_t *views = json_array();
    for (size_t i = 0; i < found->n_entries; i++)
        json_array_append_new(views, view_entry(found->entries[i]));
    page_announce(request, found->next);
    return api_reply(request, 200, views);
}

static const struct api_route routes[] = {
    {"GET", "/teams/{teamID}/usage", API_READ, API_NO_BODY, get_team_usage},
    {"GET", "/usage", API_READ, API_LIST, list_usage},
    {"GET", "/audit", API_ADMIN, API_LIST, list_audit},
};

void ledger_routes_add(void)
{
    api_add_routes(routes, ARRAY_SIZE(routes));
}
