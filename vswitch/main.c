#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/cluster/settings.h"
#include "common/config/paths.h"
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

static bool start_switching(struct error *err)
{
    if (!datapath_load(err) || !audit_start(err) || !perimeter_start(err) || !ports_restore(err))
        return false;
    rules_prune(perimeter());
    return gateway_start(err) && forwarder_start(err) && proxy_start(err) && datagram_start(err);
}

static bool start(struct error *err)
{
    auto_free char *folder = paths_in_home("vswitch");
    if (!folder_make(folder, 0700, err) || !trust_start(err) ||
        !metrics_start(METRICS_VSWITCH, err))
        return false;
    metrics_on_scrape(collect);
    /* Sandboxes are of use without a network, so the daemon stays to say why they have none. */
    struct error failure;
    switching = start_switching(&failure);
    if (switching)
        return service_start(NULL, err);
    log_error("sandboxes have no network: %s", failure.message);
    return service_start(failure.message, err);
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
        .configure = configure,
        .start = start,
        .stop = service_stop,
        .clean = clean,
    };
    if (argc == 2 && text_equal(argv[1], USER_SWITCH_OPTION))
        return user_switch_main();
    return daemon_main(&daemon, argc, argv);
}
