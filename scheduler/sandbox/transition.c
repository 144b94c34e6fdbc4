#include "scheduler/sandbox/transition.h"

#include <string.h>

#include "common/base/clock.h"
#include "scheduler/journal/events.h"
#include "scheduler/meter/meter.h"

static bool same_policy(const Cube__NetworkPolicy *a, const Cube__NetworkPolicy *b)
{
    if (!a || !b)
        return a == b;
    size_t a_size, b_size;
    auto_free uint8_t *a_bytes = message_pack(a, &a_size), *b_bytes = message_pack(b, &b_size);
    return a_size == b_size && memcmp(a_bytes, b_bytes, a_size) == 0;
}

/* False for a change that the team is not told of, such as a move to another node. */
static bool find_type(const Cube__Sandbox *before, const Cube__Sandbox *after,
                      Cube__EventType *type)
{
    if (!after)
        *type = CUBE__EVENT_TYPE__EVENT_KILLED;
    else if (before->state == CUBE__SANDBOX_STATE__SANDBOX_STATE_STARTING)
        *type = CUBE__EVENT_TYPE__EVENT_CREATED;
    else if (before->state == after->state)
        *type = CUBE__EVENT_TYPE__EVENT_UPDATED;
    else if (after->state == CUBE__SANDBOX_STATE__SANDBOX_STATE_PAUSED)
        *type = CUBE__EVENT_TYPE__EVENT_PAUSED;
    else
        *type = CUBE__EVENT_TYPE__EVENT_RESUMED;
    return *type != CUBE__EVENT_TYPE__EVENT_UPDATED || before->end_at != after->end_at ||
           run_is_open(before) != run_is_open(after) ||
           !same_policy(before->spec->network, after->spec->network);
}

static const char *kill_reason(const struct record *record)
{
    if (record->lost_cause)
        return "lost";
    int64_t due = record_is_paused(record) ? record->sandbox->delete_at : record->sandbox->end_at;
    return due && due <= clock_wall_ms() ? "timeout" : "request";
}

static Cube__Event describe(const struct record *record, const Cube__Sandbox *after,
                            Cube__EventType type)
{
    Cube__Event event = event_of(after ? after : record->sandbox, type);
    if (record->lost_cause)
        event.cause = (char *)record->lost_cause;
    if (!after)
        event.kill_reason = (char *)kill_reason(record);
    else if (type == CUBE__EVENT_TYPE__EVENT_UPDATED && after->end_at != record->sandbox->end_at)
        event.deadline = after->end_at;
    return event;
}

bool transition_commit(struct record *record, Cube__Sandbox *after,
                       const struct store_statement *write, const struct store_statement *also,
                       struct error *err)
{
    const Cube__Sandbox *before = record->sandbox;
    bool was_open = run_is_open(before), is_open = after && run_is_open(after);
    if (is_open && !was_open)
        after->running_since = clock_wall_ms();

    const struct store_statement *statements[4] = {write, also};
    size_t count = also ? 2 : 1;
    Cube__EventType type;
    bool told = find_type(before, after, &type);
    Cube__Event event = describe(record, after, type);
    Cube__EventRun ended = CUBE__EVENT_RUN__INIT;
    struct store_statement metering, telling;
    if (was_open && !is_open) {
        struct run run = meter_run(record);
        ended.duration_ms = run.to - run.from;
        ended.cpus = run.cpus;
        ended.memory_mib = run.memory_mib;
        event.run = &ended;
        metering = meter_add(before->spec->team, run);
        statements[count++] = &metering;
    }
    if (told) {
        telling = event_append(&event);
        statements[count++] = &telling;
        record->closing_event = event.run ? journal_last_id() : 0;
    }

    bool stored = store_write_all(statements, count, NULL, err);
    record->closing_event = 0;
    record->lost_cause = NULL;
    if (stored && told)
        event_announce(&event);
    return stored;
}
