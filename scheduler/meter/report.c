#include "scheduler/meter/report.h"

#include "common/base/alloc.h"
#include "scheduler/meter/meter.h"
#include "scheduler/team/team.h"

enum {
    STEPS_MAX = 1000,
    HOURS_MAX = 100000000,
};

static Cube__MeterReport *new_report(const char *team, const Cube__MeterQuery *query)
{
    Cube__MeterReport empty = CUBE__METER_REPORT__INIT;
    empty.team = (char *)team;
    Cube__MeterReport *report = message_copy(&empty);
    report->steps = xcalloc(query->steps, sizeof(void *));
    for (; report->n_steps < query->steps; report->n_steps++)
        cube__meter_reading__init(report->steps[report->n_steps] = xnew(Cube__MeterReading));
    return report;
}

static bool add_stored(Cube__MeterReport *report, const Cube__MeterQuery *query, struct error *err)
{
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT (hour - ?2) / ?3, sandbox_ms, cpu_ms, mib_ms FROM meter"
                       " WHERE team = ?1 AND hour >= ?2 AND hour < ?2 + ?3 * ?4",
                       report->team, query->start, query->step, query->steps));
    while (store_next(&rows)) {
        Cube__MeterReading *step = report->steps[store_int(&rows, 0)];
        step->sandbox_ms += store_int(&rows, 1);
        step->cpu_ms += store_int(&rows, 2);
        step->mib_ms += store_int(&rows, 3);
    }
    return store_done(&rows, err);
}

/* A commit can be read a moment before the record is brought into line with it. */
static bool has_just_closed(const struct record *record)
{
    int64_t found = 0;
    if (record->closing_event)
        store_read_int(SQL("SELECT 1 FROM journal WHERE id = ?", record->closing_event), &found,
                       NULL);
    return found;
}

static void add_open(const Cube__MeterReportList *list, const Cube__MeterQuery *query)
{
    struct table reports = {0};
    for (size_t i = 0; i < list->n_reports; i++)
        table_put(&reports, list->reports[i]->team, list->reports[i]);
    const struct record *record;
    table_foreach (record, record_table()) {
        const Cube__MeterReport *report = table_get(&reports, record->sandbox->spec->team);
        if (report && run_is_open(record->sandbox) && !has_just_closed(record))
            run_spread(meter_run(record), query, report->steps);
    }
    table_clear(&reports, NULL);
}

static bool serve_usage(struct rpc_call *call, const void *message, void *context,
                        struct error *err)
{
    (void)context;
    const Cube__MeterQuery *query = message;
    if (query->start < 0 || query->start > HOURS_MAX || query->step < 1 ||
        query->step > HOURS_MAX || query->steps < 1 ||
        query->steps > (*query->team ? STEPS_MAX : 1))
        return error_set(err, ERROR_INVALID, "the range must have 1 to %d steps", STEPS_MAX);
    if (*query->team && !team_find(query->team, err))
        return false;

    auto_message Cube__MeterReportList *list = xnew(Cube__MeterReportList);
    cube__meter_report_list__init(list);
    auto_rows struct store_rows teams =
        store_read(SQL("SELECT name FROM teams WHERE ?1 IN ('', name) ORDER BY name", query->team));
    /* While this query is open, all reads see the database as of one moment. */
    auto_rows struct store_rows moment = store_read(SQL("SELECT 1 FROM teams"));
    store_next(&moment);
    while (store_next(&teams)) {
        array_append(list->reports, list->n_reports, new_report(store_text(&teams, 0), query));
        if (!add_stored(list->reports[list->n_reports - 1], query, err))
            return false;
    }
    add_open(list, query);
    return store_done(&teams, err) && rpc_reply(call, list);
}

void meter_report_serve(struct rpc_server *server)
{
    static const struct rpc_method methods[] = {{"Usage", serve_usage}};
    rpc_server_add(server, &cube__ledger__descriptor, methods, ARRAY_SIZE(methods), NULL);
}
