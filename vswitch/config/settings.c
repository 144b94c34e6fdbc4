#include "vswitch/config/settings.h"

#include "common/base/text.h"
#include "common/net/range.h"
#include "vswitch/dns/resolver.h"
#include "vswitch/egress/hop.h"
#include "vswitch/policy/boundary.h"

static struct network_settings current;

static bool check_range(const char *value, struct error *err)
{
    struct range range;
    return range_parse(value, &range) ||
           error_set(err, ERROR_INVALID, "'%s' is not an IPv4 address or range", value);
}

static bool check_allowed(const char *value, struct error *err)
{
    struct range range;
    if (range_parse(value, &range) && boundary_reserved(range))
        return error_set(err, ERROR_INVALID, "%s is reserved and cannot be allowed", value);
    return check_range(value, err);
}

static bool check_server(const char *value, struct error *err)
{
    struct sockaddr_storage server;
    return resolver_parse_server(value, &server) ||
           error_set(err, ERROR_INVALID, "'%s' is not ADDRESS or ADDRESS:PORT", value);
}

static bool check_upstream(const char *value, struct error *err)
{
    struct hop hop;
    return text_empty(value) || hop_parse_url(value, &hop, err);
}

#define FIELD(name) offsetof(struct network_settings, name)

static const struct config_key keys[] = {
    {"allow", CONFIG_LIST, FIELD(allow), "", .check = check_allowed},
    {"deny", CONFIG_LIST, FIELD(deny), "", .check = check_range},
    {"dns", CONFIG_LIST, FIELD(dns), "", .check = check_server},
    {"upstream", CONFIG_TEXT, FIELD(upstream), "", .check = check_upstream},
    {"upstream_by_name", CONFIG_BOOL, FIELD(upstream_by_name), .fallback = "no"},
    {"trust", CONFIG_TEXT, FIELD(trust), .fallback = ""},
    {"relay", CONFIG_BOOL, FIELD(relay), .fallback = "no"},
    {"connections", CONFIG_INT, FIELD(connections), "2048", .min = 1, .max = 65536},
    {"bandwidth", CONFIG_SIZE, FIELD(bandwidth), "0", .min = 0, .max = 100 * GIB},
    {"audit_days", CONFIG_INT, FIELD(audit_days), "7", .min = 1, .max = 3650},
};

bool settings_load(struct error *err)
{
    return config_read("network", keys, ARRAY_SIZE(keys), &current, err);
}

const struct network_settings *settings(void)
{
    return &current;
}
