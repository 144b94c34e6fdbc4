#include "api-gw/checkpoint/routes.h"
#include "api-gw/dashboard/site.h"
#include "api-gw/event/routes.h"
#include "api-gw/frame/audit.h"
#include "api-gw/frame/gateway.h"
#include "api-gw/frame/route.h"
#include "api-gw/frame/status.h"
#include "api-gw/mcp/routes.h"
#include "api-gw/mcp/settings.h"
#include "api-gw/network/routes.h"
#include "api-gw/node/routes.h"
#include "api-gw/sandbox/routes.h"
#include "api-gw/store/routes.h"
#include "api-gw/team/routes.h"
#include "api-gw/template/routes.h"
#include "api-gw/volume/routes.h"
#include "common/http/secure.h"
#include "common/loop/daemon.h"
#include "common/metrics/endpoint.h"

static bool configure(struct error *err)
{
    return gateway_configure(err) && dashboard_configure(err) && mcp_configure(err) &&
           metrics_configure(err);
}

static bool serve(struct http_exchange *exchange, void *context, struct error *err)
{
    return dashboard_takes(http_request(exchange)) ? dashboard_serve(exchange, err)
                                                   : api_serve(exchange, context, err);
}

static bool start(struct error *err)
{
    status_routes_add();
    node_routes_add();
    sandbox_routes_add();
    sandbox_list_routes_add();
    sandbox_watch_routes_add();
    checkpoint_routes_add();
    team_routes_add();
    key_routes_add();
    ledger_routes_add();
    event_routes_add();
    webhook_routes_add();
    volume_routes_add();
    store_routes_add();
    drain_routes_add();
    network_routes_add();
    secret_routes_add();
    template_routes_add();
    template_build_routes_add();
    mcp_routes_add();
    return metrics_start(METRICS_API, err) && gateway_start(serve, err);
}

int main(int argc, char **argv)
{
    static const struct daemon daemon = {
        .name = "cube-api",
        .summary = "Serves Cubicle's REST API, which is E2B's with some additions.",
        .configure = configure,
        .start = start,
        .reload = http_server_reload_home_tls,
        .stop = audit_flush,
    };
    return daemon_main(&daemon, argc, argv);
}
