#include "nodelet/service/report.h"

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/cluster/member.h"
#include "common/config/paths.h"
#include "nodelet/checkpoint/checkpoint.h"
#include "nodelet/config/settings.h"
#include "nodelet/sandbox/deaths.h"
#include "nodelet/sandbox/lifecycle.h"
#include "nodelet/service/mark.h"
#include "nodelet/service/offer.h"

enum {
    HEARTBEAT_INTERVAL_MS = 2000,
    HEARTBEAT_TIMEOUT_MS = 10000,
    CONNECTION_CHECK_MS = 100,
};

char *report_tunnel_path(void)
{
    return paths_in_home("run/tunnel.sock");
}

Cube__NodeSandbox report_sandbox(const struct sandbox *sandbox)
{
    Cube__NodeSandbox entry = CUBE__NODE_SANDBOX__INIT;
    entry.sandbox_id = (char *)sandbox->id;
    entry.state = sandbox->state;
    entry.saved_bytes = sandbox->saved_bytes;
    entry.memory_kept = sandbox->memory_kept;
    entry.memory_saved = sandbox->memory_kept && !sandbox->machine;
    return entry;
}

static Cube__NodeInfo *node_info(void)
{
    static Cube__NodeInfo info = CUBE__NODE_INFO__INIT;
    static char incarnation[17];
    if (incarnation[0])
        return &info;
    random_id(incarnation, sizeof incarnation);
    info.incarnation = incarnation;
    info.node_id = (char *)settings()->id;
    info.rpc_url = rpc_local_url("nodelet");
    info.tunnel_address = report_tunnel_path();
    if (*cluster_settings()->address)
        info.address = peer_address(cluster_settings()->address, cluster_settings()->node_port);
    offer_describe(&info);
    return &info;
}

Cube__NodeReport *report_make(void)
{
    size_t count = sandbox_table()->count;
    auto_free Cube__NodeSandbox *entries = xcalloc(count + 1, sizeof *entries);
    auto_free Cube__NodeSandbox **list = xcalloc(count + 1, sizeof(void *));
    Cube__NodeReport report = CUBE__NODE_REPORT__INIT;
    report.info = node_info();
    report.mark = mark_current();
    report.sandboxes = list;
    const struct sandbox *sandbox;
    table_foreach (sandbox, sandbox_table()) {
        entries[report.n_sandboxes] = report_sandbox(sandbox);
        list[report.n_sandboxes] = &entries[report.n_sandboxes];
        report.n_sandboxes++;
    }
    report.deaths = deaths_list(&report.n_deaths);
    report.checkpoint_ids = checkpoint_list(&report.n_checkpoint_ids);

    Cube__NodeReport *result = message_copy(&report);
    offer_take_stock(result);
    for (size_t i = 0; i < report.n_checkpoint_ids; i++)
        free(report.checkpoint_ids[i]);
    free(report.checkpoint_ids);
    return result;
}

static void kill_task(void *argument)
{
    auto_free char *id = argument;
    lifecycle_kill(id);
}

static bool beat(struct error *err)
{
    auto_message Cube__NodeReport *report = report_make();
    auto_message Cube__NodeOrders *orders = NULL;
    const struct rpc_options options = {.timeout_ms = HEARTBEAT_TIMEOUT_MS, .read_only = true};
    if (!rpc_call(member_scheduler(), &cube__node_registry__descriptor, "Heartbeat", report,
                  &orders, &options, err))
        return false;
    deaths_forget(report->n_deaths);
    for (size_t i = 0; i < orders->n_kill_sandbox_ids; i++)
        task_start(kill_task, xstrdup(orders->kill_sandbox_ids[i]));
    for (size_t i = 0; i < orders->n_delete_checkpoint_ids; i++) {
        auto_free char *folder = checkpoint_folder(orders->delete_checkpoint_ids[i], NULL);
        if (folder)
            checkpoint_discard(folder);
    }
    mark_take(orders->mark);
    return true;
}

/* A death is reported at once, and a scheduler that has restarted is not kept waiting. */
static void rest(void)
{
    int64_t deadline = deadline_after(HEARTBEAT_INTERVAL_MS);
    while (rpc_client_connected(member_scheduler()) && deadline_left(deadline) > 0)
        if (deaths_await(CONNECTION_CHECK_MS))
            return;
}

static void beat_for_ever(void *unused)
{
    (void)unused;
    struct error last = {0};
    for (bool registered = false;;) {
        struct error err = {0};
        bool answered = beat(&err);
        if (answered && !registered)
            log_info("registered with the scheduler as %s", settings()->id);
        if (!answered && !text_equal(err.message, last.message))
            log_warn("heartbeat: %s", err.message);
        last = err;
        registered = answered;
        if (answered)
            rest();
        else
            task_sleep(CONNECTION_CHECK_MS);
    }
}

void report_start(void)
{
    mark_load();
    task_start(beat_for_ever, NULL);
}
