#include "common/base/text.h"
#include "common/cluster/settings.h"
#include "common/config/config.h"
#include "common/http/secure.h"
#include "common/http/settings.h"
#include "common/http/tcp.h"
#include "common/loop/daemon.h"
#include "common/metrics/endpoint.h"
#include "common/metrics/metric.h"
#include "proxy/request/relay.h"
#include "proxy/route/directory.h"
#include "proxy/route/upstream.h"

static struct settings {
    const char *listen, *listen_tls;
    struct http_settings http;
    int64_t kept_connections;
    struct relay relay;
} settings;

static bool is_off(const char *address)
{
    return text_equal(address, "off");
}

static bool check_optional_address(const char *value, struct error *err)
{
    return is_off(value) || tcp_address_check(value, err);
}

static bool configure(struct error *err)
{
    static const struct config_key keys[] = {
        {"listen", CONFIG_TEXT, offsetof(struct settings, listen), "127.0.0.1:8471",
         .check = check_optional_address},
        {"listen_tls", CONFIG_TEXT, offsetof(struct settings, listen_tls), "127.0.0.1:8473",
         .check = check_optional_address},
        /* A client may leave a command's output unread for long. TCP's keep-alive finds one that
         * has vanished, and a stream ends with its sandbox. */
        HTTP_SETTINGS_KEYS(offsetof(struct settings, http), "86400"),
        {"kept_connections", CONFIG_INT, offsetof(struct settings, kept_connections), "2048",
         .min = 0, .max = 1000000},
        {"max_sandbox_requests", CONFIG_INT, offsetof(struct settings, relay.max_requests), "1024",
         .min = 1, .max = 1000000},
    };
    if (!cluster_settings_load(err) ||
        !config_read("proxy", keys, ARRAY_SIZE(keys), &settings, err) || !metrics_configure(err))
        return false;
    return !is_off(settings.listen) || !is_off(settings.listen_tls) ||
           error_set(err, ERROR_INVALID, "[proxy] needs listen or listen_tls");
}

METRIC(requests, COUNTER, "cube_proxy_requests_total",
       "Finished requests, by the class of their status.", "status");
METRIC(active, GAUGE, "cube_proxy_active_requests", "Requests and streams in progress.");
METRIC(routes, GAUGE, "cube_proxy_cached_routes", "Sandboxes whose routes were used of late.");
METRIC(kept, GAUGE, "cube_proxy_kept_connections", "Idle connections into sandboxes.");
static int64_t active_count;

static void collect(void)
{
    metric_add(&active, (double)active_count, NULL);
    metric_add(&routes, (double)directory_size(), NULL);
    metric_add(&kept, (double)upstream_kept_count(), NULL);
}

static bool handle_and_count(struct http_exchange *exchange, void *context, struct error *err)
{
    static const char *const classes[] = {"1xx", "2xx", "3xx", "4xx", "5xx"};
    active_count++;
    bool ok = relay_handle(exchange, context, err);
    active_count--;
    int status = http_status(exchange);
    if (status == 0)
        status = ok ? 204 : http_failure_status(exchange, err);
    metric_add(&requests, 1, LABELS(classes[MIN(MAX(status / 100, 1), 5) - 1]));
    return ok;
}

static bool start(struct error *err)
{
    struct http_limits limits = http_settings_limits(&settings.http);
    static struct http_server *server;
    metrics_on_scrape(collect);
    upstream_set_limit((size_t)settings.kept_connections);
    server = http_server_new(handle_and_count, &settings.relay, &limits);
    return metrics_start(METRICS_PROXY, err) && directory_start(err) &&
           (is_off(settings.listen) || http_server_listen(server, settings.listen, err)) &&
           (is_off(settings.listen_tls) ||
            http_server_listen_home_tls(server, settings.listen_tls, err));
}

int main(int argc, char **argv)
{
    static const struct daemon daemon = {
        .name = "cube-proxy",
        .summary = "Carries clients' requests to the ports of Cubicle's sandboxes.",
        .configure = configure,
        .start = start,
        .reload = http_server_reload_home_tls,
    };
    return daemon_main(&daemon, argc, argv);
}
