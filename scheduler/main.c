#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/cluster/settings.h"
#include "common/config/paths.h"
#include "common/loop/daemon.h"
#include "common/metrics/endpoint.h"
#include "common/net/settings.h"
#include "common/rpc/client.h"
#include "scheduler/checkpoint/service.h"
#include "scheduler/journal/audit.h"
#include "scheduler/journal/events.h"
#include "scheduler/member/service.h"
#include "scheduler/meter/meter.h"
#include "scheduler/monitor/gauges.h"
#include "scheduler/move/drain.h"
#include "scheduler/network/service.h"
#include "scheduler/node/registry.h"
#include "scheduler/node/service.h"
#include "scheduler/route/service.h"
#include "scheduler/sandbox/queue.h"
#include "scheduler/sandbox/reconcile.h"
#include "scheduler/sandbox/service.h"
#include "scheduler/secret/secret.h"
#include "scheduler/shared/objects.h"
#include "scheduler/shared/upkeep.h"
#include "scheduler/store/store.h"
#include "scheduler/team/key.h"
#include "scheduler/team/team.h"
#include "scheduler/template/builds.h"
#include "scheduler/template/catalogue.h"
#include "scheduler/volume/service.h"
#include "scheduler/webhook/service.h"

/* In order: a module may use those above it. */
static bool (*const modules[])(struct rpc_server *server, struct error *err) = {
    teams_start,       //
    keys_start,        //
    registry_start,    //
    members_start,     //
    journal_start,     //
    audit_start,       //
    events_start,      //
    sandboxes_start,   //
    meter_start,       //
    checkpoints_start, //
    catalogue_start,   //
    routes_start,      //
    volumes_start,     //
    secrets_start,     //
    webhooks_start,    //
    network_start,     //
    upkeep_start,      //
    drains_start,      //
    reconcile_start,   //
    nodes_start,       //
    gauges_start,      //
};

static bool configure(struct error *err)
{
    return cluster_settings_load(err) && queue_configure(err) && builds_configure(err) &&
           volumes_configure(err) && objects_configure(err) && metrics_configure(err) &&
           journal_configure(err) && network_settings_load(err);
}

static bool start(struct error *err)
{
    if (cluster_is_joined())
        return error_set(err, ERROR_CONFLICT, "this machine has joined the cluster at %s",
                         cluster_settings()->scheduler);
    auto_free char *folder = paths_in_home("scheduler");
    auto_free char *database = paths_in_home("scheduler/cubicle.db");
    if (!folder_make(folder, 0700, err) || !store_open(database, err))
        return false;
    static struct rpc_server *server;
    server = rpc_server_new();
    for (size_t i = 0; i < ARRAY_SIZE(modules); i++) {
        if (!modules[i](server, err))
            return false;
    }
    if (!metrics_start(METRICS_SCHEDULER, err))
        return false;
    auto_free char *url = rpc_local_url("scheduler/rpc");
    return members_listen(server, err) && rpc_server_listen(server, url, err);
}

int main(int argc, char **argv)
{
    static const struct daemon daemon = {
        .name = "cube-scheduler",
        .summary = "Keeps Cubicle's teams, sandboxes and templates, and places sandboxes on nodes.",
        .configure = configure,
        .start = start,
        .stop = store_close,
    };
    return daemon_main(&daemon, argc, argv);
}
