#include "api-gw/mcp/settings.h"

#include "api-gw/mcp/proxy.h"
#include "common/base/alloc.h"
#include "common/base/text.h"

struct mcp_settings mcp_settings;

static bool check_url(const char *url, struct error *err)
{
    struct proxy_address address;
    return !*url || proxy_parse_url(url, &address, err);
}

static bool check_origin(const char *origin, struct error *err)
{
    const char *host = strstr(origin, "://");
    return (host && host[3] && !strchr(host + 3, '/')) ||
           error_set(err, ERROR_INVALID, "'%s' is not an origin, like https://app.example.com",
                     origin);
}

#define AT(field) offsetof(struct mcp_settings, field)

static const struct config_key keys[] = {
    {"proxy_url", CONFIG_TEXT, AT(proxy_url), "", .check = check_url},
    {"proxy_ca", CONFIG_TEXT, AT(proxy_ca), "", .check = NULL},
    {"origins", CONFIG_LIST, AT(origins), "", .check = check_origin},
    {"max_calls", CONFIG_INT, AT(max_calls), "256", 1, 8192, NULL},
    {"max_team_calls", CONFIG_INT, AT(max_team_calls), "64", 1, 8192, NULL},
};

bool mcp_configure(struct error *err)
{
    if (!config_read("mcp", keys, ARRAY_SIZE(keys), &mcp_settings, err))
        return false;
    if (!*mcp_settings.proxy_url) {
        const char *listen = config_peek("proxy", "listen");
        mcp_settings.proxy_url = xasprintf("http://%s", listen ? listen : "127.0.0.1:8471");
    }
    return true;
}
