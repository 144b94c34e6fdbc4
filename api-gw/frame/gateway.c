#include "api-gw/frame/gateway.h"

#include "api-gw/frame/auth.h"
#include "api-gw/frame/route.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/cluster/member.h"
#include "common/config/config.h"
#include "common/http/secure.h"
#include "common/http/settings.h"
#include "common/http/tcp.h"

#define OFF "off"

static struct settings {
    const char *listen, *listen_tls, *domain;
    struct http_settings http;
} settings;

static struct http_server *server;

static bool check_listen(const char *address, struct error *err)
{
    return text_equal(address, OFF) || tcp_address_check(address, err);
}

static bool check_domain(const char *domain, struct error *err)
{
    if (*domain && !domain[strspn(domain, "abcdefghijklmnopqrstuvwxyz0123456789-.:")])
        return true;
    return error_set(err, ERROR_INVALID, "it must be a lower-case host name, with a port or not");
}

static const struct config_key keys[] = {
    {"listen", CONFIG_TEXT, offsetof(struct settings, listen), "127.0.0.1:8470",
     .check = check_listen},
    {"listen_tls", CONFIG_TEXT, offsetof(struct settings, listen_tls), "127.0.0.1:8472",
     .check = check_listen},
    {"domain", CONFIG_TEXT, offsetof(struct settings, domain), "cubicle.localhost:8473",
     .check = check_domain},
    HTTP_SETTINGS_KEYS(offsetof(struct settings, http), "300"),
};

bool gateway_configure(struct error *err)
{
    return cluster_settings_load(err) && config_read("api", keys, ARRAY_SIZE(keys), &settings, err);
}

const char *gateway_domain(void)
{
    return settings.domain;
}

bool api_call(const ProtobufCServiceDescriptor *service, const char *method, const void *message,
              void *reply, const struct rpc_options *options, struct error *err)
{
    return rpc_call(member_scheduler(), service, method, message, reply, options, err);
}

static bool listen_plain(const char *address, struct error *err)
{
    if (!tcp_is_loopback(address))
        log_warn("API keys sent to %s cross the network unencrypted", address);
    return http_server_listen(server, address, err);
}

bool gateway_start(http_handler *serve, struct error *err)
{
    if (!member_start(PEER_GATEWAY, PEER_CONTROL, err))
        return false;
    struct http_limits limits = http_settings_limits(&settings.http);
    auth_limit_teams((limits.requests + 1) / 2);
    server = http_server_new(serve, NULL, &limits);
    return (text_equal(settings.listen, OFF) || listen_plain(settings.listen, err)) &&
           (text_equal(settings.listen_tls, OFF) ||
            http_server_listen_home_tls(server, settings.listen_tls, err));
}
