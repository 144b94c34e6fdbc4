#include "scheduler/node/history.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "scheduler/store/store.h"

enum {
    TICK_MS = 1000,
    RUNS_KEPT = 10000
};

/* A row for each run of the scheduler, so that a restored database never catches up with a mark. */
static const char *const schema[] = {
    "CREATE TABLE history (run TEXT NOT NULL UNIQUE, tick INT NOT NULL)",
};

static struct {
    char run[21];
    int64_t tick, ticked_at;
    int64_t data_version;
    bool ticking;
} now;

/* It changes whenever something is committed. */
static int64_t data_version(void)
{
    int64_t version = -1;
    store_read_int(SQL("PRAGMA data_version"), &version, NULL);
    return version;
}

static bool tick(struct error *err)
{
    now.ticking = true;
    bool stored =
        store_write(SQL("REPLACE INTO history VALUES (?, ?)", now.run, now.tick + 1), NULL, err);
    now.ticking = false;
    now.ticked_at = clock_monotonic_ms();
    if (stored) {
        now.tick++;
        now.data_version = data_version();
    }
    return stored;
}

Cube__HistoryMark history_mark(void)
{
    struct error err;
    if (!now.ticking && clock_monotonic_ms() - now.ticked_at >= TICK_MS &&
        data_version() != now.data_version && !tick(&err))
        log_debug("mark the database's history: %s", err.message);
    Cube__HistoryMark mark = CUBE__HISTORY_MARK__INIT;
    mark.run = now.tick ? now.run : "";
    mark.tick = now.tick;
    return mark;
}

bool history_knows(const Cube__HistoryMark *mark)
{
    if (!mark || text_empty(mark->run))
        return true;
    int64_t last = now.tick;
    if (!text_equal(mark->run, now.run) &&
        !store_read_int(SQL("SELECT tick FROM history WHERE run = ?", mark->run), &last, NULL))
        return false;
    return mark->tick <= last;
}

bool history_start(struct error *err)
{
    random_id(now.run, sizeof(now.run));
    if (!store_migrate("history", schema, ARRAY_SIZE(schema), err))
        return false;
    /* The scheduler starts on a full disk too. */
    if (store_write(SQL("DELETE FROM history WHERE rowid NOT IN"
                        " (SELECT rowid FROM history ORDER BY rowid DESC LIMIT ?)",
                        RUNS_KEPT),
                    NULL, NULL))
        tick(NULL);
    return true;
}
