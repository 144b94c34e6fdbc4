#include "common/base/file.h"
#include "common/base/rootless.h"
#include "common/base/text.h"
#include "common/cluster/member.h"
#include "common/config/paths.h"
#include "common/loop/daemon.h"
#include "common/metrics/endpoint.h"
#include "common/rpc/answer.h"
#include "common/rpc/client.h"
#include "nodelet/build/service.h"
#include "nodelet/build/settings.h"
#include "nodelet/bundle/service.h"
#include "nodelet/checkpoint/checkpoint.h"
#include "nodelet/config/settings.h"
#include "nodelet/container/helper.h"
#include "nodelet/door/door.h"
#include "nodelet/door/links.h"
#include "nodelet/door/metrics.h"
#include "nodelet/door/uplink.h"
#include "nodelet/embedded/import.h"
#include "nodelet/image/pull.h"
#include "nodelet/layer/pieces.h"
#include "nodelet/machine/cgroup.h"
#include "nodelet/machine/files.h"
#include "nodelet/network/network.h"
#include "nodelet/network/secrets.h"
#include "nodelet/pool/pool.h"
#include "nodelet/sandbox/monitor.h"
#include "nodelet/service/gauges.h"
#include "nodelet/service/report.h"
#include "nodelet/service/service.h"
#include "nodelet/volume/attach.h"
#include "nodelet/volume/export.h"
#include "nodelet/volume/image.h"
#include "nodelet/volume/service.h"

static bool configure(struct error *err)
{
    return cluster_settings_load(err) && settings_load(err) && build_settings_load(err) &&
           volume_attach_configure(err) && metrics_configure(err);
}

static bool open_node(struct error *err)
{
    auto_free char *folder = paths_in_home("node");
    files_remove_partial(folder);
    return backend_select(settings()->backend, err) && folder_make(folder, 0700, err) &&
           cgroup_setup(err) && checkpoint_setup(err);
}

static bool set_backends_up(struct error *err)
{
    for (size_t i = 0; i < settings()->other_backends.count; i++)
        if (!backend_offer(settings()->other_backends.items[i], err))
            return false;
    for (size_t i = 0; backend_offered(i); i++)
        if (backend_offered(i)->setup && !backend_offered(i)->setup(err))
            return false;
    return true;
}

static unsigned scheduler_only(const char *method)
{
    (void)method;
    return PEER_SCHEDULER;
}

static void serve_calls(int fd, const struct peer *peer, void *server)
{
    auto_transport struct transport *link = transport_new(fd);
    rpc_server_serve_link(link, peer, server);
}

static bool enter_cluster(struct rpc_server *server, struct error *err)
{
    rpc_server_offer(server, scheduler_only);
    links_door_offer(DOOR_RPC, serve_calls, server);
    uplink_door_use();
    return member_start(PEER_NODE, settings()->id, err) && secrets_serve(err) &&
           links_door_open(err);
}

static bool start(struct error *err)
{
    static struct rpc_server *server;
    server = rpc_server_new();
    if (!open_node(err) || !set_backends_up(err) || !network_start(server, err) ||
        !volumes_start(server, err) || !sandbox_recover(err) || !machine_sweep(err) ||
        !builder_start(server, err) || !metrics_door_open(err))
        return false;
    files_collect();
    service_add(server);
    bundles_serve(server);
    pool_start();
    monitor_start();
    gauges_start();
    auto_free char *url = rpc_local_url("nodelet");
    if (!rpc_server_listen(server, url, err) || !service_listen_tunnel(err) ||
        !enter_cluster(server, err))
        return false;
    report_start();
    return true;
}

/* Sandboxes go on. A machine that is being made now is left for the next start to sweep. */
static void stop(void)
{
    pool_stop();
    machine_drain();
    links_door_close();
    uplink_door_close();
    metrics_door_close();
}

/* Recovery, once no machine is left, removes every sandbox that is not paused. */
static bool clean(struct error *err)
{
    auto_free char *folder = paths_in_home("node");
    if (!file_exists(folder))
        return true;
    bool cleaned = open_node(err) && machine_sweep(err) && sandbox_recover(err);
    checkpoint_drain();
    volume_images_unmount();
    return cleaned && cgroup_teardown(err);
}

int main(int argc, char **argv)
{
    static const struct daemon nodelet = {
        .name = "cube-nodelet",
        .summary = "Runs the sandboxes of one host.",
        .configure = configure,
        .start = start,
        .stop = stop,
        .clean = clean,
    };
    if (argc > 1 && text_equal(argv[1], HELPER_OPTION))
        helper_main(argc - 2, argv + 2);
    if (argc > 1 && text_equal(argv[1], EXPORT_OPTION))
        volume_export_main(argc - 2, argv + 2);
    if (argc > 1 && text_equal(argv[1], PIECES_OPTION))
        pieces_main(argc - 2, argv + 2);
    if (argc > 2 && text_equal(argv[1], PULL_OPTION))
        image_pull_main(argv + 2);
    if (argc == 3 && text_equal(argv[1], DOOR_OPTION) && text_equal(argv[2], LINKS_DOOR))
        links_door_main();
    if (argc == 3 && text_equal(argv[1], DOOR_OPTION) && text_equal(argv[2], METRICS_DOOR))
        metrics_door_main();
    if (argc == 3 && text_equal(argv[1], DOOR_OPTION) && text_equal(argv[2], UPLINK_DOOR))
        uplink_door_main();
    pieces_decode_apart();
    if (argc > 1 && text_equal(argv[1], IMPORT_OPTION))
        return import_main(argc - 2, argv + 2);
    /* Were it set by mistake, containers would get the host's own ids. */
    unsetenv(ROOTLESS_VARIABLE);
    return daemon_main(&nodelet, argc, argv);
}
