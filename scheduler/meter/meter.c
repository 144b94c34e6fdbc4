#include "scheduler/meter/meter.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/journal/journal.h"
#include "scheduler/meter/report.h"

enum {
    /* Several heartbeats. */
    TRUST_MS = 10000,
    SAVE_INTERVAL_MS = 5000,
};

/* meter_nodes has when each node last vouched for a sandbox, for the next start. */
static const char *const schema[] = {
    "CREATE TABLE meter ("
    "  team TEXT NOT NULL, hour INTEGER NOT NULL, sandbox_ms INTEGER NOT NULL,"
    "  cpu_ms INTEGER NOT NULL, mib_ms INTEGER NOT NULL, PRIMARY KEY (team, hour)) WITHOUT ROWID;"
    "CREATE INDEX meter_by_hour ON meter (hour);"
    "CREATE TABLE meter_nodes (node TEXT PRIMARY KEY, seen_at INTEGER NOT NULL) WITHOUT ROWID",
};

/* The times that are not stored yet, by node; or NULL. */
static json_t *unsaved;

struct run meter_run(const struct record *record)
{
    int64_t trust_ms = record->lost_cause ? 0 : TRUST_MS * time_scale();
    return run_of(record->sandbox, record->seen_at, trust_ms, clock_wall_ms());
}

struct store_statement meter_add(const char *team, struct run run)
{
    return *SQL("WITH RECURSIVE hours (hour) AS ("
                "  SELECT ?2 / ?6 UNION ALL SELECT hour + 1 FROM hours WHERE (hour + 1) * ?6 < ?3)"
                " INSERT INTO meter SELECT ?1, hour, ms, ms * ?4, ms * ?5 FROM ("
                "  SELECT hour, min(?3, (hour + 1) * ?6) - max(?2, hour * ?6) AS ms FROM hours)"
                " WHERE ms > 0 ON CONFLICT DO UPDATE SET"
                "  sandbox_ms = sandbox_ms + excluded.sandbox_ms,"
                "  cpu_ms = cpu_ms + excluded.cpu_ms, mib_ms = mib_ms + excluded.mib_ms",
                team, run.from, run.to, run.cpus, run.memory_mib, HOUR_MS);
}

static void save_times(void *unused)
{
    (void)unused;
    task_sleep(SAVE_INTERVAL_MS);
    auto_json json_t *times = take_pointer(&unsaved);
    auto_free char *text = json_dumps(times, JSON_COMPACT);
    int64_t oldest = clock_wall_ms() / HOUR_MS - journal_usage_days() * 24;
    const struct store_statement *statements[] = {
        SQL("REPLACE INTO meter_nodes SELECT key, value FROM json_each(?)", text),
        SQL("DELETE FROM meter WHERE hour < ?", oldest),
    };
    struct error err;
    if (!store_write_all(statements, ARRAY_SIZE(statements), NULL, &err))
        log_warn("note when nodes were last heard: %s", err.message);
}

static bool vouch(const char *node, const char *sandbox, int64_t time)
{
    struct record *record = table_get(record_table(), sandbox);
    if (!record || !text_equal(record->sandbox->node, node))
        return false;
    record->seen_at = time;
    return true;
}

void meter_heard(const Cube__NodeReport *report)
{
    const char *node = report->info->node_id;
    int64_t now = clock_wall_ms();
    bool any = false;
    for (size_t i = 0; i < report->n_sandboxes; i++) {
        if (report->sandboxes[i]->state == CUBE__NODE_SANDBOX_STATE__NODE_STATE_RUNNING)
            any |= vouch(node, report->sandboxes[i]->sandbox_id, now);
    }
    for (size_t i = 0; i < report->n_deaths; i++) {
        if (report->deaths[i]->ended_at)
            vouch(node, report->deaths[i]->sandbox_id, MIN(report->deaths[i]->ended_at, now));
    }
    if (!any)
        return;
    if (!unsaved) {
        unsaved = json_object();
        task_start(save_times, NULL);
    }
    json_object_set_new(unsaved, node, json_integer(now));
}

bool meter_start(struct rpc_server *server, struct error *err)
{
    if (!store_migrate("meter", schema, ARRAY_SIZE(schema), err))
        return false;
    struct record *record;
    table_foreach (record, record_table()) {
        /* It was started by a release that had no meter. */
        if (!record->sandbox->running_since)
            record->sandbox->running_since = clock_wall_ms();
        if (!store_read_int(
                SQL("SELECT seen_at FROM meter_nodes WHERE node = ?", record->sandbox->node),
                &record->seen_at, err))
            return false;
    }
    meter_report_serve(server);
    return true;
}
