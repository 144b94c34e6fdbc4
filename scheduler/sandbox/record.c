#include "scheduler/sandbox/record.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/loop/loop.h"
#include "scheduler/sandbox/queue.h"
#include "scheduler/sandbox/transition.h"

enum {
    DUE_RETRY_MS = 5000,
    /* Deadlines are on the wall clock and timers are not, so long ones are checked on the way. */
    ALARM_MAX_MS = 60000,
};

#define NEVER INT64_MAX

static const char *const schema[] = {
    "CREATE TABLE sandboxes (id TEXT PRIMARY KEY, record BLOB NOT NULL)",
};

static struct table by_id, by_key;
/* For each node that has had a record, a table like by_id. */
static struct table by_node;
static uint64_t revision, loaded_revision;
static void (*due_handler)(struct record *record);

static char *repeat_key(const char *team, const char *key)
{
    return xasprintf("%s/%s", team, key);
}

static struct table *table_of_node(const char *node)
{
    if (!table_get(&by_node, node))
        table_put(&by_node, node, xnew(struct table));
    return table_get(&by_node, node);
}

static void charge(struct record *record, struct usage usage)
{
    const Cube__Sandbox *sandbox = record->sandbox;
    if (usage.sandboxes < record->charged.sandboxes || usage.starting < record->charged.starting)
        queue_poke();
    usage_change(sandbox->spec->team, sandbox->node, &record->charged, &usage);
    record->charged = usage;
}

static void charge_for_state(struct record *record)
{
    struct usage running = usage_of_spec(record->sandbox->spec);
    running.starting = record_is_starting(record);
    struct usage paused = {.paused = 1, .paused_bytes = (int64_t)record->sandbox->saved_bytes};
    charge(record, record_is_paused(record) ? paused : running);
}

void record_reserve(struct record *record)
{
    struct usage both = usage_of_spec(record->sandbox->spec);
    both.paused = 1;
    both.paused_bytes = (int64_t)record->sandbox->saved_bytes;
    charge(record, both);
}

static int64_t time_until_due(const struct record *record)
{
    const Cube__Sandbox *sandbox = record->sandbox;
    int64_t due = record_is_paused(record) ? sandbox->delete_at : sandbox->end_at;
    return record_is_starting(record) || due == 0 ? NEVER : due - clock_wall_ms();
}

static void set_alarm(struct record *record, int64_t at_least_ms)
{
    int64_t left = time_until_due(record);
    struct timeval interval = loop_interval(MAX(MIN(left, ALARM_MAX_MS), at_least_ms));
    if (left == NEVER)
        evtimer_del(record->alarm);
    else
        evtimer_add(record->alarm, &interval);
}

static void release(struct record *record)
{
    if (--record->references > 0)
        return;
    event_free(record->alarm);
    message_free(record->sandbox);
    free(record->reported_death);
    free(record);
}

static void check_due(void *argument)
{
    auto_record struct record *record = argument;
    task_mutex_lock(&record->lock);
    if (!record->removed && time_until_due(record) <= 0)
        due_handler(record);
    if (!record->removed)
        set_alarm(record, time_until_due(record) <= 0 ? DUE_RETRY_MS : 0);
}

static void on_alarm(evutil_socket_t fd, short events, void *argument)
{
    (void)fd;
    (void)events;
    struct record *record = argument;
    record->references++;
    task_start(check_due, record);
}

/* Takes the message. The table holds one reference. */
static struct record *enter(Cube__Sandbox *sandbox)
{
    struct record *record = xnew(struct record);
    record->sandbox = sandbox;
    record->references = 1;
    record->revision = ++revision;
    record->alarm = evtimer_new(loop_base(), on_alarm, record);
    table_put(&by_id, sandbox->spec->id, record);
    table_put(table_of_node(sandbox->node), sandbox->spec->id, record);
    auto_free char *key = repeat_key(sandbox->spec->team, sandbox->idempotency_key);
    table_put(&by_key, key, record);
    charge_for_state(record);
    set_alarm(record, 0);
    return record;
}

/* The caller holds a reference besides the table's. */
static void leave(struct record *record)
{
    const Cube__Sandbox *sandbox = record->sandbox;
    auto_free char *key = repeat_key(sandbox->spec->team, sandbox->idempotency_key);
    table_remove(&by_key, key);
    table_remove(&by_id, sandbox->spec->id);
    table_remove(table_of_node(sandbox->node), sandbox->spec->id);
    charge(record, (struct usage){0});
    evtimer_del(record->alarm);
    record->removed = true;
    record->references--;
}

bool records_start(void (*on_due)(struct record *record), struct error *err)
{
    due_handler = on_due;
    if (!store_migrate("sandbox", schema, ARRAY_SIZE(schema), err))
        return false;
    auto_rows struct store_rows rows = store_read(SQL("SELECT id, record FROM sandboxes"));
    while (store_next(&rows)) {
        auto_message Cube__Sandbox *sandbox = store_message(&rows, 1, &cube__sandbox__descriptor);
        if (!sandbox || !sandbox->spec || !sandbox->lifecycle)
            return error_set(err, ERROR_CORRUPT, "the stored record of sandbox %s is damaged",
                             store_text(&rows, 0));
        enter(take_pointer(&sandbox));
    }
    loaded_revision = revision;
    return store_done(&rows, err);
}

static struct record *not_found(const char *id, struct error *err)
{
    error_format(err, ERROR_NOT_FOUND, "sandbox %.64s was not found", id);
    return NULL;
}

struct record *record_find(const char *team, const char *id, struct error *err)
{
    struct record *record = table_get(&by_id, id);
    if (!record || record_is_starting(record) ||
        (team && !text_equal(record->sandbox->spec->team, team)))
        return not_found(id, err);
    return record;
}

/* False if the record was removed during the wait. */
static bool acquire(struct record *record)
{
    record->references++;
    task_mutex_lock(&record->lock);
    if (!record->removed)
        return true;
    record_unlock(record);
    return false;
}

struct record *record_lock(const char *team, const char *id, struct error *err)
{
    struct record *record = record_find(team, id, err);
    return record && acquire(record) ? record : not_found(id, err);
}

struct record *record_lock_ref(const Cube__SandboxRef *ref, struct error *err)
{
    return ref ? record_lock(ref->team, ref->id, err) : not_found("", err);
}

bool record_try_lock(struct record *record)
{
    return !record->lock.locked && acquire(record);
}

struct record *record_lock_repeat(const char *team, const char *key)
{
    auto_free char *name = repeat_key(team, key);
    for (;;) {
        struct record *record = table_get(&by_key, name);
        if (!record || acquire(record))
            return record;
    }
}

bool record_has_repeat(const char *team, const char *key)
{
    auto_free char *name = repeat_key(team, key);
    return table_get(&by_key, name) != NULL;
}

struct record *record_new(const Cube__Sandbox *sandbox)
{
    struct record *record = enter(message_copy(sandbox));
    record->references++;
    task_mutex_lock(&record->lock);
    return record;
}

void record_unlock(struct record *record)
{
    if (!record)
        return;
    if (!record->removed && record_is_starting(record))
        leave(record);
    else if (!record->removed)
        charge_for_state(record);
    task_mutex_unlock(&record->lock);
    release(record);
}

bool record_save_with(struct record *record, const Cube__Sandbox *next,
                      const struct store_statement *also, struct error *err)
{
    auto_message Cube__Sandbox *copy = message_copy(next);
    const struct store_statement *write =
        SQL("INSERT INTO sandboxes VALUES (?, ?) ON CONFLICT DO UPDATE SET record = ?2",
            copy->spec->id, sql_message(copy));
    if (!transition_commit(record, copy, write, also, err))
        return false;
    charge(record, (struct usage){0});
    if (!text_equal(record->sandbox->node, copy->node)) {
        table_remove(table_of_node(record->sandbox->node), copy->spec->id);
        table_put(table_of_node(copy->node), copy->spec->id, record);
        free(take_pointer(&record->reported_death));
    }
    message_free(record->sandbox);
    record->sandbox = take_pointer(&copy);
    record->revision = ++revision;
    charge_for_state(record);
    set_alarm(record, 0);
    return true;
}

bool record_save(struct record *record, const Cube__Sandbox *next, struct error *err)
{
    return record_save_with(record, next, NULL, err);
}

bool record_remove(struct record *record, struct error *err)
{
    if (!transition_commit(record, NULL,
                           SQL("DELETE FROM sandboxes WHERE id = ?", record->sandbox->spec->id),
                           NULL, err))
        return false;
    leave(record);
    return true;
}

const struct table *record_table(void)
{
    return &by_id;
}

bool record_is_as_loaded(const struct record *record)
{
    return record->revision <= loaded_revision;
}

uint64_t record_revision(void)
{
    return revision;
}

const struct table *record_table_of(const char *node)
{
    return table_of_node(node);
}
