#include "scheduler/monitor/gauges.h"

#include <sys/stat.h>

#include "common/config/paths.h"
#include "common/metrics/metric.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/queue.h"
#include "scheduler/store/store.h"
#include "scheduler/team/storage.h"
#include "scheduler/team/team.h"

METRIC(node_ready, GAUGE, "cube_node_ready", "1 if the node is heard from.", "node");
METRIC(node_used, GAUGE, "cube_node_used", "What its running sandboxes hold.", "node", "resource");
METRIC(node_capacity, GAUGE, "cube_node_capacity", "What they may hold, with overcommit.", "node",
       "resource");
METRIC(team_used, GAUGE, "cube_team_used", "What a team holds.", "team", "resource");
METRIC(team_quota, GAUGE, "cube_team_quota", "What it may hold.", "team", "resource");
METRIC(sandboxes, GAUGE, "cube_sandboxes", "Sandboxes in the cluster.", "state");
METRIC(queued, GAUGE, "cube_create_queue_length", "Creates that wait for a node.");
METRIC(database_size, GAUGE, "cube_database_size_bytes", "The size of the scheduler's database.");
METRIC(backup_time, GAUGE, "cube_backup_timestamp_seconds", "When the last backup was made, or 0.");

static void add_node_share(const char *node, const char *resource, int64_t used, int64_t capacity)
{
    metric_add(&node_used, (double)used, LABELS(node, resource));
    metric_add(&node_capacity, (double)capacity, LABELS(node, resource));
}

static void collect_nodes(void)
{
    auto_rows struct store_rows rows = store_read(SQL("SELECT id FROM nodes"));
    while (store_next(&rows)) {
        const char *id = store_text(&rows, 0);
        const Cube__NodeInfo *info = node_info(id);
        if (!info)
            continue;
        struct usage used = usage_of_node(id);
        metric_add(&node_ready, node_is_ready(id), LABELS(id));
        add_node_share(id, "sandboxes", used.sandboxes, info->max_sandboxes);
        add_node_share(id, "cpus", used.cpus, info->cpus);
        add_node_share(id, "memory_bytes", used.memory_mib << 20, (int64_t)info->memory_mb << 20);
    }
}

/* An idle team takes no series. */
static void add_team_share(const char *team, const char *resource, int64_t used, int64_t quota)
{
    if (used > 0)
        metric_add(&team_used, (double)used, LABELS(team, resource));
    if (used > 0 && quota > 0)
        metric_add(&team_quota, (double)quota, LABELS(team, resource));
}

static void collect_team(const Cube__Team *team)
{
    struct usage used = usage_of_team(team->name);
    const Cube__Quota *quota = team->quota;
    metric_add(&sandboxes, (double)used.sandboxes, LABELS("running"));
    metric_add(&sandboxes, (double)used.paused, LABELS("paused"));
    add_team_share(team->name, "sandboxes", used.sandboxes, quota->sandboxes);
    add_team_share(team->name, "cpus", used.cpus, quota->cpus);
    add_team_share(team->name, "memory_bytes", used.memory_mib << 20, quota->memory_mib << 20);
    add_team_share(team->name, "paused", used.paused, quota->paused);
    int64_t stored_mib;
    if (quota->storage_mib && storage_used(team->name, &stored_mib, NULL))
        add_team_share(team->name, "storage_bytes", stored_mib << 20, quota->storage_mib << 20);
}

static void collect_teams(void)
{
    auto_rows struct store_rows rows = store_read(SQL("SELECT name FROM teams"));
    while (store_next(&rows)) {
        const Cube__Team *team = team_find(store_text(&rows, 0), NULL);
        if (team)
            collect_team(team);
    }
}

static void collect(void)
{
    collect_nodes();
    collect_teams();
    metric_add(&queued, (double)queue_length(), NULL);
    int64_t size;
    if (store_read_int(
            SQL("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"), &size,
            NULL))
        metric_add(&database_size, (double)size, NULL);
    auto_free char *stamp = paths_in_home("last-backup");
    struct stat status;
    metric_add(&backup_time, stat(stamp, &status) == 0 ? (double)status.st_mtime : 0, NULL);
}

bool gauges_start(struct rpc_server *server, struct error *err)
{
    (void)server, (void)err;
    metrics_on_scrape(collect);
    return true;
}
