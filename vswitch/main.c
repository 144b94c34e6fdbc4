#include <unistd.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/cluster/settings.h"
#include "common/loop/daemon.h"
#include "common/metrics/endpoint.h"
#include "common/metrics/metric.h"
#include "common/net/settings.h"
#include "vswitch/audit/audit.h"
#include "vswitch/datapath/datapath.h"
#include "vswitch/datapath/rules.h"
#include "vswitch/dns/forwarder.h"
#include "vswitch/egress/datagram.h"
#include "vswitch/egress/proxy.h"
#include "vswitch/egress/trust.h"
#include "vswitch/host/gateway.h"
#include "vswitch/host/perimeter.h"
#include "vswitch/root/client.h"
#include "vswitch/root/helper.h"
#include "vswitch/service/service.h"
#include "vswitch/usermode/switch.h"

static bool switching;

static bool configure(struct error *err)
{
    return cluster_settings_load(err) && network_settings_load(err) && metrics_configure(err);
}

static void collect(void)
{
    METRIC(state, GAUGE, "cube_vswitch_switching", "1 if new sandboxes get a network.");
    metric_add(&state, switching, NULL);
}

/* Whatever restarts the daemon then brings back both. */
static void end_without_helper(void)
{
    log_error("the root helper has ended, so the switch does too");
    service_stop();
    _exit(1);
}

/* Nothing waits once the sockets are open, so nothing is read from them as root. */
static bool start_as_root(struct error *err)
{
    return root_start(end_without_helper, err) && forwarder_start(err) && proxy_start(err) &&
           datagram_start(err);
}

static bool start_switching(struct error *err)
{
    if (!audit_start(err) || !perimeter_start(err) || !ports_restore(err))
        return false;
    rules_prune(perimeter());
    return true;
}

static bool start(struct error *err)
{
    if (!trust_start(err))
        return false;
    /* Sandboxes are of use without a network, so the daemon stays to say why they have none. */
    struct error failure;
    bool linked = start_as_root(&failure);
    if (!daemon_leave_root(err) || !metrics_start(METRICS_VSWITCH, err))
        return false;
    metrics_on_scrape(collect);
    switching = linked && start_switching(&failure);
    if (switching)
        return service_start(NULL, err);
    log_error("sandboxes have no network: %s", failure.message);
    return service_start(failure.message, err);
}

static void stop(void)
{
    service_stop();
    root_stop();
}

static bool clean(struct error *err)
{
    return ports_remove_stored(err) && gateway_remove(err) && datapath_unpin(err);
}

int main(int argc, char **argv)
{
    static const struct daemon daemon = {
        .name = "cube-vswitch",
        .summary = "Isolates, filters and records the traffic of Cubicle's sandboxes.",
        .starts_as_root = true,
        .configure = configure,
        .start = start,
        .stop = stop,
        .clean = clean,
    };
    if (argc == 2 && text_equal(argv[1], USER_SWITCH_OPTION))
        return user_switch_main();
    if (argc == 2 && text_equal(argv[1], ROOT_HELPER_OPTION))
        return root_helper_main();
    return daemon_main(&daemon, argc, argv);
}
