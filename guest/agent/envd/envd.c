#include "guest/agent/envd/envd.h"

#include "common/base/clock.h"
#include "common/http/router.h"
#include "guest/agent/envd/access.h"
#include "guest/agent/system/identity.h"
#include "guest/agent/system/usage.h"

static bool health(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)exchange, (void)context, (void)err;
    return true;
}

static bool environment(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    auto_json json_t *variables = identity_environment_json();
    return access_check(exchange, err) && http_reply_json(exchange, 200, variables, err);
}

/* Since the previous call, or since boot. */
static double cpu_percent(const Cube__AgentMetrics *now)
{
    static int64_t last_ms;
    static uint64_t last_used_ms;
    int64_t ms = clock_monotonic_ms();
    double available = (double)MAX(ms - last_ms, 1) * now->cpu_count;
    double percent = 100 * (double)(now->cpu_used_ms - last_used_ms) / available;
    last_ms = ms;
    last_used_ms = now->cpu_used_ms;
    return MIN(percent, 100);
}

static bool metrics(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    Cube__AgentMetrics now;
    if (!access_check(exchange, err) || !usage_read(&now, err))
        return false;
    const struct {
        const char *name;
        uint64_t value;
    } figures[] = {
        {"ts", (uint64_t)clock_wall_ms() / 1000}, {"cpu_count", now.cpu_count},
        {"mem_total", now.memory_total},          {"mem_used", now.memory_used},
        {"mem_cache", now.memory_cache},          {"mem_total_mib", now.memory_total / MIB},
        {"mem_used_mib", now.memory_used / MIB},  {"disk_used", now.disk_used},
        {"disk_total", now.disk_total},
    };
    auto_json json_t *body = json_pack("{s:f}", "cpu_used_pct", cpu_percent(&now));
    for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
        json_object_set_new(body, figures[i].name, json_integer((json_int_t)figures[i].value));
    return http_reply_json(exchange, 200, body, err);
}

static bool call(struct http_exchange *exchange, const struct connect_service *service,
                 struct error *err)
{
    return access_check(exchange, err) &&
           connect_serve(exchange, service, http_param(exchange, "method"), err);
}

static bool process(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    return call(exchange, &envd_process_service, err);
}

static bool filesystem(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    return call(exchange, &envd_filesystem_service, err);
}

/* Browsers may call from any origin: the token or signature is what admits them, never a cookie. */
static bool preflight(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context, (void)err;
    const char *wanted = http_header(exchange, "Access-Control-Request-Headers");
    http_set_header(exchange, "Access-Control-Allow-Methods", "GET, HEAD, POST");
    http_set_header(exchange, "Access-Control-Allow-Headers", wanted ? wanted : "*");
    http_set_header(exchange, "Access-Control-Max-Age", "7200");
    return true;
}

static const struct http_route routes[] = {
    {"POST", "/process.Process/{method}", process},
    {"POST", "/filesystem.Filesystem/{method}", filesystem},
    {"GET", "/files", envd_download},
    {"POST", "/files", envd_upload},
    {"POST", "/files/compose", envd_compose},
    {"GET", "/archive", envd_export},
    {"POST", "/archive", envd_extract},
    {"GET", "/tunnel/{port}", envd_tunnel},
    {"GET", "/ssh", envd_ssh},
    {"GET", "/ssh/check", envd_ssh_check},
    {"GET", "/health", health},
    {"GET", "/envs", environment},
    {"GET", "/metrics", metrics},
};

static bool handle(struct http_exchange *exchange, void *context, struct error *err)
{
    if (http_header(exchange, "Origin")) {
        http_set_header(exchange, "Access-Control-Allow-Origin", "*");
        http_set_header(exchange, "Access-Control-Expose-Headers", "*");
        if (http_header(exchange, "Access-Control-Request-Method"))
            return preflight(exchange, context, err);
    }
    return http_dispatch(exchange, routes, ARRAY_SIZE(routes), context, err);
}

void envd_serve(struct transport *connection)
{
    /* The proxy decides how long a client may idle or stall. */
    static const struct http_limits limits = {
        .head_timeout_ms = TASK_FOREVER,
        .idle_timeout_ms = TASK_FOREVER,
        .stall_timeout_ms = TASK_FOREVER,
    };
    static struct http_server *server;
    if (!server)
        server = http_server_new(handle, NULL, &limits);
    http_server_serve(server, connection, NULL);
}
