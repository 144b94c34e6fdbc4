#include "scheduler/journal/journal.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/config/config.h"
#include "common/loop/task.h"

enum {
    DAY_MS = 24 * 3600 * 1000,
    PASS_INTERVAL_MS = 3600 * 1000,
    /* So that a create never waits long behind a pass. */
    DELETED_AT_ONCE = 500,
    /* What a row and its index entries take besides the message. */
    ROW_OVERHEAD = 128,
    /* A log is cut back once it has grown by this part of its limit. */
    SLACK_DIVISOR = 8,
    MINOR_LOG_SIZE = 16 << 20,
    TEAM_SIZE = 64,
};

/* An id is the time in microseconds, or the one after the last if that is greater. `position` is
 * the size of all that the team's log has ever held, up to and with this entry. */
static const char *const schema[] = {
    "CREATE TABLE journal ("
    "  id INTEGER PRIMARY KEY, log INTEGER NOT NULL, team TEXT NOT NULL, kind INTEGER NOT NULL,"
    "  subject TEXT, position INTEGER NOT NULL, entry BLOB NOT NULL);"
    "CREATE INDEX journal_by_team ON journal (log, team, id, kind);"
    "CREATE INDEX journal_by_subject ON journal (subject, id) WHERE subject NOT NULL;"
    "CREATE INDEX journal_by_log ON journal (log, id) WHERE log = 1 OR log = 2",
};

static struct settings {
    int64_t event_days, event_size, audit_days, audit_size, usage_days;
} settings;

struct extent {
    int64_t position, cut_at;
};

static struct table extents;
static int64_t last_id;
static bool overgrown;
static struct task_signal wake;

bool journal_configure(struct error *err)
{
    static const struct config_key keys[] = {
        {"event_days", CONFIG_INT, offsetof(struct settings, event_days), "7", 1, 3650, NULL},
        {"event_size", CONFIG_SIZE, offsetof(struct settings, event_size), "64M", 16 * KIB,
         1024 * GIB, NULL},
        {"audit_days", CONFIG_INT, offsetof(struct settings, audit_days), "90", 1, 3650, NULL},
        {"audit_size", CONFIG_SIZE, offsetof(struct settings, audit_size), "1G", 16 * KIB,
         1024 * GIB, NULL},
        {"usage_days", CONFIG_INT, offsetof(struct settings, usage_days), "730", 1, 3650, NULL},
    };
    return config_read("history", keys, ARRAY_SIZE(keys), &settings, err);
}

int64_t journal_usage_days(void)
{
    return settings.usage_days;
}

static bool is_audit(enum journal_log log)
{
    return log == JOURNAL_CHANGES || log == JOURNAL_REFUSALS;
}

static int64_t size_limit(enum journal_log log)
{
    int64_t size = is_audit(log) ? settings.audit_size : settings.event_size;
    return log == JOURNAL_EVENTS || log == JOURNAL_CHANGES ? size : MIN(size, MINOR_LOG_SIZE);
}

static struct extent *extent_of(enum journal_log log, const char *team)
{
    char key[TEAM_SIZE + 8];
    text_format(key, sizeof key, "%d %s", log, team);
    struct extent *extent = table_get(&extents, key);
    if (extent)
        return extent;
    extent = xnew(struct extent);
    store_read_int(
        SQL("SELECT position FROM journal WHERE log = ? AND team = ? ORDER BY id DESC LIMIT 1", log,
            team),
        &extent->position, NULL);
    extent->cut_at = extent->position;
    table_put(&extents, key, extent);
    return extent;
}

struct store_statement journal_append(enum journal_log log, const char *team, unsigned kind,
                                      const char *subject, const void *message)
{
    struct extent *extent = extent_of(log, team);
    extent->position += (int64_t)protobuf_c_message_get_packed_size(message) + ROW_OVERHEAD;
    if (extent->position - extent->cut_at > size_limit(log) / SLACK_DIVISOR) {
        overgrown = true;
        task_signal_notify(&wake);
    }
    last_id = MAX(last_id + 1, clock_wall_ns() / 1000);
    return *SQL("INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?, ?)", last_id, log, team, kind,
                subject, extent->position, sql_message(message));
}

int64_t journal_last_id(void)
{
    return last_id;
}

Cube__PageMark *journal_mark(int64_t id)
{
    Cube__PageMark mark = CUBE__PAGE_MARK__INIT;
    mark.time = id;
    mark.id = "j";
    return message_copy(&mark);
}

static bool cut_back(enum journal_log log, const char *team, struct error *err)
{
    struct extent *extent = extent_of(log, team);
    extent->cut_at = extent->position;
    int64_t days = is_audit(log) ? settings.audit_days : settings.event_days;
    int64_t oldest = (clock_wall_ms() - days * DAY_MS) * 1000;
    int64_t lowest = extent->position - size_limit(log);
    for (;;) {
        int64_t last;
        if (!store_read_int(SQL("SELECT max(id) FROM (SELECT id, position FROM journal"
                                "  WHERE log = ? AND team = ? ORDER BY id LIMIT ?)"
                                " WHERE id < ? OR position <= ?",
                                log, team, DELETED_AT_ONCE, oldest, lowest),
                            &last, err))
            return false;
        if (last == 0)
            return true;
        if (!store_write(
                SQL("DELETE FROM journal WHERE log = ? AND team = ? AND id <= ?", log, team, last),
                NULL, err))
            return false;
    }
}

/* Moves `team` to the next that has such a log. */
static bool next_team(enum journal_log log, char team[TEAM_SIZE])
{
    auto_rows struct store_rows rows = store_read(SQL(
        "SELECT team FROM journal WHERE log = ? AND team > ? ORDER BY team LIMIT 1", log, team));
    return store_next(&rows) && text_copy(team, TEAM_SIZE, store_text(&rows, 0));
}

static void keep_within_limits(void *unused)
{
    (void)unused;
    for (;;) {
        overgrown = false;
        for (enum journal_log log = 0; log < JOURNAL_LOG_COUNT; log++) {
            char team[TEAM_SIZE] = "";
            do {
                struct error err;
                if (!cut_back(log, team, &err))
                    log_warn("remove old history: %s", err.message);
                task_sleep(0);
            } while (next_team(log, team));
        }
        if (!overgrown)
            task_signal_wait(&wake, PASS_INTERVAL_MS);
    }
}

bool journal_start(struct rpc_server *server, struct error *err)
{
    (void)server;
    if (!store_migrate("journal", schema, ARRAY_SIZE(schema), err) ||
        !store_read_int(SQL("SELECT max(id) FROM journal"), &last_id, err))
        return false;
    task_start(keep_within_limits, NULL);
    return true;
}
