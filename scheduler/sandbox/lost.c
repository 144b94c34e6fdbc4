#include "scheduler/sandbox/lost.h"

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/move/move.h"
#include "scheduler/node/registry.h"

enum {
    CHECK_MS = 1000
};

static bool save(struct record *record, bool lost, struct error *err)
{
    Cube__Sandbox next = *record->sandbox;
    next.lost = lost;
    return record_save(record, &next, err);
}

bool lost_clear(struct record *record, struct error *err)
{
    if (!save(record, false, err))
        return false;
    log_info("sandbox %s is back, with node %s", record->sandbox->spec->id, record->sandbox->node);
    return true;
}

static void mark(void *argument)
{
    auto_record struct record *record = argument;
    struct error err;
    record_note_lost(record, "its node is silent");
    if (save(record, true, &err))
        log_warn("sandbox %s is lost, with node %s", record->sandbox->spec->id,
                 record->sandbox->node);
    else
        log_error("mark sandbox %s as lost: %s", record->sandbox->spec->id, err.message);
}

static void watch(void *unused)
{
    (void)unused;
    for (;;) {
        task_sleep(CHECK_MS);
        if (!registry_lost_any())
            continue;
        struct task_group group = {0};
        struct record *record;
        table_foreach (record, record_table()) {
            if (!record->sandbox->lost && !record_is_paused(record) &&
                node_is_lost(record->sandbox->node) && record_try_lock(record))
                task_group_start(&group, mark, record);
        }
        task_group_wait(&group);
    }
}

void lost_start(void)
{
    task_start(watch, NULL);
}

static bool give_up(const char *id, const char *node, struct error *err)
{
    auto_record struct record *record = record_lock(NULL, id, NULL);
    if (!record || !text_equal(record->sandbox->node, node))
        return true;
    if (move_is_stored(record))
        return move_release(record, err);
    log_warn("sandbox %s has ended: its node was removed", id);
    record_note_lost(record, "its node was removed");
    return record_remove(record, err);
}

bool lost_give_up(const char *node, struct error *err)
{
    auto_free char **ids = NULL;
    size_t count = 0;
    const struct record *record;
    table_foreach (record, record_table())
        if (text_equal(record->sandbox->node, node))
            array_append(ids, count, xstrdup(record->sandbox->spec->id));
    bool done = true;
    for (size_t i = 0; i < count; i++) {
        done = done && give_up(ids[i], node, err);
        free(ids[i]);
    }
    return done;
}
