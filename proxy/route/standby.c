#include "proxy/route/standby.h"

#include "common/base/clock.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/cluster/member.h"
#include "common/loop/task.h"

enum {
    POLL_MS = 1000
};

static struct table routes;
/* Takes the place of `routes` once it is whole. */
static struct table afresh;
static bool filled;
static int64_t as_of;

bool standby_ready(void)
{
    return filled;
}

int64_t standby_as_of(void)
{
    return as_of;
}

const Cube__Route *standby_find(const char *sandbox_id)
{
    return table_get(&routes, sandbox_id);
}

static void apply(struct table *table, const Cube__RouteChanges *changes)
{
    for (size_t i = 0; i < changes->n_routes; i++) {
        const Cube__Route *route = changes->routes[i];
        message_free(route->running ? table_put(table, route->sandbox_id, message_copy(route))
                                    : table_remove(table, route->sandbox_id));
    }
}

static void follow(void *unused)
{
    (void)unused;
    static char run[32];
    Cube__RouteCursor cursor = CUBE__ROUTE_CURSOR__INIT;
    cursor.run = run;
    for (bool rebuilding = false;;) {
        auto_message Cube__RouteChanges *changes = NULL;
        int64_t asked_at = clock_monotonic_ms();
        if (!rpc_call(member_scheduler(), &cube__routes__descriptor, "Changes", &cursor, &changes,
                      &(struct rpc_options){.read_only = true}, NULL)) {
            task_sleep(POLL_MS);
            continue;
        }
        if (!text_equal(changes->next->run, run)) {
            table_clear(&afresh, message_free);
            rebuilding = true;
        }
        text_copy(run, sizeof(run), changes->next->run);
        cursor.revision = changes->next->revision;
        apply(rebuilding ? &afresh : &routes, changes);
        if (changes->more)
            continue;
        if (rebuilding) {
            table_clear(&routes, message_free);
            routes = afresh;
            afresh = (struct table){0};
            rebuilding = false;
            filled = true;
        }
        as_of = asked_at;
        /* Ended sandboxes are not announced. When over half are such, all are fetched afresh. */
        if (routes.count > 2 * changes->total)
            *run = '\0';
        task_sleep(POLL_MS);
    }
}

void standby_start(void)
{
    task_start(follow, NULL);
}
