#include "scheduler/move/cordon.h"

#include "common/base/log.h"
#include "common/base/table.h"
#include "scheduler/sandbox/queue.h"
#include "scheduler/store/store.h"

static const char *const schema[] = {
    "CREATE TABLE cordons (node TEXT PRIMARY KEY)",
};

static struct table cordons;

bool cordon_open(struct error *err)
{
    if (!store_migrate("cordon", schema, ARRAY_SIZE(schema), err))
        return false;
    auto_rows struct store_rows rows = store_read(SQL("SELECT node FROM cordons"));
    while (store_next(&rows))
        table_put(&cordons, store_text(&rows, 0), &cordons);
    return store_done(&rows, err);
}

bool cordon_is_set(const char *node)
{
    return table_get(&cordons, node) != NULL;
}

bool cordon_set(const char *node, bool cordoned, struct error *err)
{
    if (!store_write(cordoned ? SQL("REPLACE INTO cordons VALUES (?)", node)
                              : SQL("DELETE FROM cordons WHERE node = ?", node),
                     NULL, err))
        return false;
    if (cordoned)
        table_put(&cordons, node, &cordons);
    else
        table_remove(&cordons, node);
    log_info("node %s is %s", node, cordoned ? "cordoned" : "not cordoned");
    queue_poke();
    return true;
}
