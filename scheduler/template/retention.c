#include "scheduler/template/retention.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "proto/template.pb-c.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/record.h"
#include "scheduler/store/store.h"

enum {
    PASS_INTERVAL_MS = 60 * 1000,
    /* For a build that was requested and never started. */
    WAITING_MAX_MS = 24 * 60 * 60 * 1000,
    /* Of a template's builds that no node keeps, this many stay on record with their logs. */
    HISTORY_MAX = 50,
};

static struct task_mutex lock;
static struct task_signal wake;
static bool wanted;
/* Every node that has registered. Their ids last as long as the process. */
static const char **nodes;
static size_t node_count;

struct task_mutex *retention_lock(void)
{
    return &lock;
}

void retention_run(void)
{
    wanted = true;
    task_signal_notify(&wake);
}

static bool let_go(struct error *err)
{
    const struct store_statement *changes[] = {
        SQL("UPDATE template_builds SET stored = 0 WHERE stored AND state != ?"
            " AND id NOT IN (SELECT build FROM template_tags)",
            CUBE__BUILD_STATE__BUILD_RUNNING),
        SQL("DELETE FROM template_builds WHERE state = ? AND created_at < ?",
            CUBE__BUILD_STATE__BUILD_WAITING, clock_wall_ms() - WAITING_MAX_MS),
        SQL("DELETE FROM template_builds WHERE id IN (SELECT id FROM (SELECT id, row_number()"
            " OVER (PARTITION BY template ORDER BY created_at DESC) AS age"
            " FROM template_builds WHERE NOT stored) WHERE age > ?)",
            HISTORY_MAX),
    };
    return store_write_all(changes, ARRAY_SIZE(changes), NULL, err);
}

static void keep(Cube__BuildRetention *list, struct table *seen, const char *id)
{
    if (*id && !table_put(seen, id, list))
        array_append(list->build_ids, list->n_build_ids, xstrdup(id));
}

static bool tell(const char *node, struct error *err)
{
    task_mutex_hold(&lock);
    if (node_is_held(node))
        return true;
    Cube__BuildRetention empty = CUBE__BUILD_RETENTION__INIT;
    auto_message Cube__BuildRetention *list = message_copy(&empty);
    struct table seen = {0};

    const struct record *record;
    table_foreach (record, record_table())
        keep(list, &seen, record->sandbox->spec->build_id);
    struct store_rows rows = store_read(SQL("SELECT id FROM template_builds WHERE stored"));
    while (store_next(&rows))
        keep(list, &seen, store_text(&rows, 0));
    table_clear(&seen, NULL);

    return store_done(&rows, err) &&
           node_call(node, &cube__builder__descriptor, "Retain", list, NULL, NULL, err);
}

static void run(void *unused)
{
    (void)unused;
    for (;;) {
        if (!wanted)
            task_signal_wait(&wake, PASS_INTERVAL_MS);
        wanted = false;
        struct error err;
        if (!let_go(&err))
            log_warn("collect old builds: %s", err.message);
        for (size_t i = 0; i < node_count; i++)
            if (!tell(nodes[i], &err) && err.code != ERROR_UNAVAILABLE)
                log_warn("collect old builds on node %s: %s", nodes[i], err.message);
    }
}

static void on_register(const char *node)
{
    size_t i = 0;
    while (i < node_count && !text_equal(nodes[i], node))
        i++;
    if (i == node_count)
        array_append(nodes, node_count, node);
    retention_run();
}

void retention_start(void)
{
    node_on_register(on_register);
    task_start(run, NULL);
}
