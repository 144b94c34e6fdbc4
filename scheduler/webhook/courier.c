#include "scheduler/webhook/courier.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/loop/loop.h"
#include "common/loop/task.h"
#include "scheduler/journal/events.h"
#include "scheduler/webhook/round.h"

enum {
    /* Events looked at in one round, wanted or not. */
    SCAN_MAX = 256,
    STORE_RETRY_MS = 5000,
    /* Times are on the wall clock and timers are not. */
    SLEEP_MAX_MS = 60000,
    WORKERS_MAX = 4096,
};

/* One for each enabled webhook. There can be more of them than a process has stacks for, so those
 * that may have something to deliver wait in line for a worker. */
struct courier {
    LIST_ENTRY(courier) link;
    STAILQ_ENTRY(courier) in_line;
    char *id;
    bool busy; /* in line, or with a worker */
    bool poked;
    struct event *alarm;
};

LIST_HEAD(couriers, courier);

static struct table by_team;
static STAILQ_HEAD(, courier) line = STAILQ_HEAD_INITIALIZER(line);
static size_t workers;

/* False, with no error, if the webhook is gone or disabled. */
static bool load_webhook(struct round *round, const char *id, bool *ok, struct error *err)
{
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT record, sealed, place FROM webhooks WHERE id = ? AND enabled", id));
    if (store_next(&rows) &&
        (round->webhook = store_message(&rows, 0, &cube__webhook__descriptor))) {
        const void *sealed = store_blob(&rows, 1, &round->sealed_size);
        round->sealed = xmemdup(sealed, round->sealed_size);
        round->place = store_int(&rows, 2);
    }
    *ok = store_done(&rows, err);
    return round->webhook != NULL;
}

static bool has_sandbox(const struct round *round, const char *sandbox)
{
    for (size_t i = 0; i < round->count; i++) {
        if (text_equal(round->parcels[i].event->sandbox_id, sandbox))
            return true;
    }
    return false;
}

/* Takes half the round at most, so that retries and new events cannot starve each other. */
static bool gather_retries(struct round *round, int64_t *next_due, struct error *err)
{
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT id, entry, attempts, due FROM webhook_retries JOIN journal"
                       " ON id = event WHERE webhook = ? ORDER BY due",
                       round->webhook->id));
    while (store_next(&rows)) {
        *next_due = store_int(&rows, 3);
        Cube__Event *event = *next_due <= clock_wall_ms() && round->count < ROUND_MAX / 2
                                 ? event_of_row(&rows)
                                 : NULL;
        if (!event)
            break;
        round->parcels[round->count++] =
            (struct parcel){.event = event, .attempts = (uint32_t)store_int(&rows, 2)};
    }
    return store_done(&rows, err);
}

/* A sandbox's events go one at a time, so that they arrive in order unless one fails. */
static bool gather_new(struct round *round, struct error *err)
{
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT id, entry, kind, subject FROM journal"
                       " WHERE log = 0 AND team = ? AND id > ? ORDER BY id LIMIT ?",
                       round->webhook->team, round->place, SCAN_MAX));
    while (round->count < ROUND_MAX && store_next(&rows)) {
        if (round->webhook->types >> store_int(&rows, 2) & 1) {
            Cube__Event *event =
                has_sandbox(round, store_text(&rows, 3)) ? NULL : event_of_row(&rows);
            if (!event)
                break;
            round->parcels[round->count++] = (struct parcel){.event = event};
        }
        round->place = store_int(&rows, 0);
    }
    return store_done(&rows, err);
}

/* Returns how long to wait before the next round, or TASK_FOREVER if there is nothing to wait for.
 */
static int64_t run_round(const char *id)
{
    auto_cleanup(round_clear) struct round round = {0};
    struct error err;
    bool ok;
    if (load_webhook(&round, id, &ok, &err)) {
        int64_t place = round.place, next_due = 0;
        ok = gather_retries(&round, &next_due, &err) && gather_new(&round, &err);
        if (ok && round.count == 0 && round.place == place)
            return next_due ? MIN(MAX(next_due - clock_wall_ms(), 0), SLEEP_MAX_MS) : TASK_FOREVER;
        if (ok && round_deliver(&round, &err))
            return 0;
    } else if (ok) {
        return TASK_FOREVER;
    }
    log_warn("webhook %s: %s", id, err.message);
    return STORE_RETRY_MS;
}

static bool is_enabled(const char *id)
{
    int64_t enabled;
    return !store_read_int(SQL("SELECT enabled FROM webhooks WHERE id = ?", id), &enabled, NULL) ||
           enabled;
}

static void work(void *unused);

static void poke(struct courier *courier)
{
    courier->poked = true;
    if (courier->busy)
        return;
    courier->busy = true;
    event_del(courier->alarm);
    STAILQ_INSERT_TAIL(&line, courier, in_line);
    if (workers < WORKERS_MAX) {
        workers++;
        task_start(work, NULL);
    }
}

static void on_alarm(int fd, short events, void *courier)
{
    (void)fd, (void)events;
    poke(courier);
}

static void take_turn(struct courier *courier)
{
    courier->poked = false;
    int64_t wait_ms = run_round(courier->id);
    courier->busy = false;
    if (courier->poked || wait_ms != TASK_FOREVER) {
        struct timeval interval = loop_interval(courier->poked ? 0 : wait_ms);
        event_add(courier->alarm, &interval);
    } else if (!is_enabled(courier->id)) {
        LIST_REMOVE(courier, link);
        event_free(courier->alarm);
        free(courier->id);
        free(courier);
    }
}

static void work(void *unused)
{
    (void)unused;
    log_set_request_id("");
    for (struct courier *courier; (courier = STAILQ_FIRST(&line)); task_sleep(0)) {
        STAILQ_REMOVE_HEAD(&line, in_line);
        take_turn(courier);
    }
    workers--;
}

static void on_event(const char *team)
{
    struct couriers *couriers = table_get(&by_team, team);
    for (struct courier *courier = couriers ? LIST_FIRST(couriers) : NULL; courier;
         courier = LIST_NEXT(courier, link))
        poke(courier);
}

void courier_refresh(const char *team, const char *webhook)
{
    struct couriers *couriers = table_get(&by_team, team);
    if (!couriers)
        table_put(&by_team, team, couriers = xnew(struct couriers));
    struct courier *courier = LIST_FIRST(couriers);
    while (courier && !text_equal(courier->id, webhook))
        courier = LIST_NEXT(courier, link);
    if (!courier) {
        courier = xnew(struct courier);
        courier->id = xstrdup(webhook);
        if (!(courier->alarm = evtimer_new(loop_base(), on_alarm, courier)))
            abort();
        LIST_INSERT_HEAD(couriers, courier, link);
    }
    poke(courier);
}

bool courier_start(struct error *err)
{
    events_on_announce(on_event);
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT team, id FROM webhooks WHERE enabled"));
    while (store_next(&rows))
        courier_refresh(store_text(&rows, 0), store_text(&rows, 1));
    return store_done(&rows, err);
}
