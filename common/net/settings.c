#include "common/net/settings.h"

#include <arpa/inet.h>

#include "common/base/text.h"
#include "common/net/boundary.h"
#include "common/net/hop.h"
#include "common/net/range.h"

enum {
    NAME_SERVER_PORT = 53
};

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

bool network_parse_name_server(const char *text, struct sockaddr_storage *server)
{
    *server = (struct sockaddr_storage){0};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons(NAME_SERVER_PORT)};
    if (inet_pton(AF_INET6, text, &six.sin6_addr) == 1) {
        memcpy(server, &six, sizeof(six));
        return true;
    }
    char host[RANGE_TEXT_SIZE];
    uint16_t port = NAME_SERVER_PORT;
    uint32_t address;
    if (!address_parse(text, &address) &&
        !(address_split(text, host, sizeof(host), &port) && address_parse(host, &address)))
        return false;
    struct sockaddr_in four = address_socket(address, port);
    memcpy(server, &four, sizeof(four));
    return true;
}

static bool check_server(const char *value, struct error *err)
{
    struct sockaddr_storage server;
    return network_parse_name_server(value, &server) ||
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

bool network_settings_load(struct error *err)
{
    return config_read("network", keys, ARRAY_SIZE(keys), &current, err);
}

const struct network_settings *network_settings(void)
{
    return &current;
}

static void add_setting(struct boundary *boundary, const struct config_list *list,
                        enum boundary_kind kind)
{
    for (size_t i = 0; i < list->count; i++) {
        struct range range;
        if (range_parse(list->items[i], &range))
            boundary_add(boundary, range, kind);
    }
}

void network_settings_apply(struct boundary *boundary)
{
    add_setting(boundary, &current.allow, BOUNDARY_ALLOWED);
    add_setting(boundary, &current.deny, BOUNDARY_DENIED);
}
