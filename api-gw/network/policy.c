#include "api-gw/network/policy.h"

#include "api-gw/frame/field.h"
#include "common/base/alloc.h"
#include "common/base/message.h"
#include "common/base/text.h"
#include "common/net/domain.h"
#include "common/net/placeholder.h"
#include "common/net/range.h"

/* What a reply has in place of a header's value. */
#define HIDDEN "[hidden]"

enum {
    ENTRIES_MAX = 1024,
    DNS_SERVERS_MAX = 16,
    RULE_DOMAINS_MAX = 128,
    RULES_PER_DOMAIN_MAX = 16,
    HEADERS_MAX = 32,
    HEADER_NAME_MAX = 128,
    HEADER_VALUE_MAX = 8192,
    CREDENTIAL_MAX = 255,
    CA_PEM_MAX = 8192,
    BANDWIDTH_MIN = 64 << 10,
};

static const struct field network_fields[] = {
    {"allowOut", FIELD_TEXT_LIST, .max = ENTRIES_MAX},
    {"denyOut", FIELD_TEXT_LIST, .max = ENTRIES_MAX},
    {"dnsServers", FIELD_TEXT_LIST, .max = DNS_SERVERS_MAX},
    {"rules", .type = FIELD_OBJECT},
    {"egressProxy", .type = FIELD_OBJECT},
    {"maxBytesPerSecond", FIELD_INT, BANDWIDTH_MIN, (int64_t)1 << 40, false},
    {"maxConnections", FIELD_INT, 1, UINT16_MAX, false},
};

static const struct field rule_fields[] = {{"transform", .type = FIELD_OBJECT}};
static const struct field transform_fields[] = {{"headers", FIELD_TEXT_MAP, .max = HEADERS_MAX}};

static const struct field proxy_fields[] = {
    {"address", FIELD_TEXT, 1, DOMAIN_SIZE + 6, true},
    {"username", FIELD_TEXT, 0, CREDENTIAL_MAX, false},
    {"password", FIELD_TEXT, 0, CREDENTIAL_MAX, false},
    {"tls", .type = FIELD_OBJECT},
};

static const struct field proxy_tls_fields[] = {
    {"enabled", FIELD_BOOL, .required = true},
    {"serverName", FIELD_TEXT, 0, DOMAIN_SIZE - 1, false},
    {"caCert", FIELD_TEXT, 0, CA_PEM_MAX, false},
};

/* They say where a request goes or where it ends. */
static const char *const fixed_headers[] = {
    "Host", "Content-Length", "Transfer-Encoding", "Connection", "Upgrade",
    "TE",   "Trailer",        "Keep-Alive",        "Expect",
};

static bool refuse_entry(const char *list, const char *text, const char *kinds, struct error *err)
{
    return error_set(err, ERROR_INVALID, "network.%s: \"%.300s\" is not %s", list, text, kinds);
}

static bool is_range(const char *text)
{
    struct range range;
    return range_parse(text, &range) || range_is_ipv6(text);
}

static bool parse_lists(const json_t *network, Cube__NetworkPolicy *policy, struct error *err)
{
    size_t index, denied_count = 0;
    json_t *item;
    struct range denied[ENTRIES_MAX];
    json_array_foreach (json_object_get(network, "denyOut"), index, item) {
        const char *text = json_string_value(item);
        if (!is_range(text))
            return refuse_entry("denyOut", text, "an address or a CIDR range", err);
        denied_count += range_parse(text, &denied[denied_count]);
        array_append(policy->deny, policy->n_deny, xstrdup(text));
    }
    bool closed = policy->no_internet || ranges_cover_all(denied, denied_count);
    json_array_foreach (json_object_get(network, "allowOut"), index, item) {
        const char *text = json_string_value(item);
        char pattern[DOMAIN_SIZE];
        bool domain = domain_parse_pattern(text, pattern);
        if (!domain && !is_range(text))
            return refuse_entry("allowOut", text, "an address, a CIDR range or a domain", err);
        /* Whoever lists domains means to allow nothing else, and that would not be so. */
        if (domain && !closed)
            return error_set(err, ERROR_INVALID,
                             "network.allowOut has the domain %s, so denyOut must have 0.0.0.0/0 "
                             "(ALL_TRAFFIC) to block all other traffic",
                             pattern);
        array_append(policy->allow, policy->n_allow, xstrdup(domain ? pattern : text));
    }
    json_array_foreach (json_object_get(network, "dnsServers"), index, item) {
        uint32_t address;
        if (!address_parse(json_string_value(item), &address))
            return refuse_entry("dnsServers", json_string_value(item), "an IPv4 address", err);
        array_append(policy->dns_servers, policy->n_dns_servers, xstrdup(json_string_value(item)));
    }
    return true;
}

static Cube__NetworkText *new_text(const char *value)
{
    Cube__NetworkText *text = xnew(Cube__NetworkText);
    cube__network_text__init(text);
    text->text = xstrdup(value);
    return text;
}

static bool is_settable(const char *name)
{
    static const char token[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
                                "!#$%&'*+-.^_`|~";
    for (size_t i = 0; i < ARRAY_SIZE(fixed_headers); i++) {
        if (strcasecmp(name, fixed_headers[i]) == 0)
            return false;
    }
    return *name && strlen(name) <= HEADER_NAME_MAX && strspn(name, token) == strlen(name);
}

/* No message repeats the value. */
static const char *fault_of_value(const char *value)
{
    if (strlen(value) > HEADER_VALUE_MAX)
        return "is too long";
    if (text_equal(value, HIDDEN))
        return "is the mark that stands for a value in replies: send the value again";
    for (const char *at = value; *at; at++) {
        if (((unsigned char)*at < ' ' && *at != '\t') || *at == '\x7f')
            return "has a control character";
        char name[SECRET_NAME_SIZE];
        const char *rest = at;
        if (text_after(at, "${e2b.") && placeholder_next(&rest, name) != at)
            return "has a placeholder other than " PLACEHOLDER_PREFIX "NAME}";
    }
    return NULL;
}

static bool parse_rule(json_t *source, Cube__NetworkRule *rule, struct error *err)
{
    if (!json_is_object(source))
        return error_set(err, ERROR_INVALID, "each rule must be an object");
    if (!fields_check(source, "rule", rule_fields, ARRAY_SIZE(rule_fields), err))
        return false;
    json_t *transform = json_object_get(source, "transform");
    if (!fields_check(transform, "transform", transform_fields, ARRAY_SIZE(transform_fields), err))
        return false;
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(transform, "headers"), name, value) {
        const char *fault = fault_of_value(json_string_value(value));
        if (!is_settable(name))
            return error_set(err, ERROR_INVALID, "\"%.128s\" is not a header that can be set",
                             name);
        if (fault)
            return error_set(err, ERROR_INVALID, "the value of %s %s", name, fault);
        if (rule->n_headers == HEADERS_MAX)
            return error_set(err, ERROR_INVALID, "there are more than %d headers", HEADERS_MAX);
        Cube__NetworkHeader *header = xnew(Cube__NetworkHeader);
        cube__network_header__init(header);
        header->name = xstrdup(name);
        header->value = new_text(json_string_value(value));
        array_append(rule->headers, rule->n_headers, header);
    }
    return true;
}

static bool parse_rules(json_t *rules, Cube__NetworkPolicy *policy, struct error *err)
{
    if (json_object_size(rules) > RULE_DOMAINS_MAX)
        return error_set(err, ERROR_INVALID, "network.rules has more than %d domains",
                         RULE_DOMAINS_MAX);
    const char *domain;
    json_t *list;
    json_object_foreach (rules, domain, list) {
        char pattern[DOMAIN_SIZE];
        if (!domain_parse_pattern(domain, pattern))
            return refuse_entry("rules", domain, "a domain", err);
        for (size_t i = 0; i < policy->n_rules; i++) {
            if (text_equal(policy->rules[i]->domain, pattern))
                return error_set(err, ERROR_INVALID, "network.rules has %s twice", pattern);
        }
        if (!json_is_array(list) || json_array_size(list) > RULES_PER_DOMAIN_MAX)
            return error_set(err, ERROR_INVALID, "network.rules: %s needs a list of up to %d rules",
                             pattern, RULES_PER_DOMAIN_MAX);
        Cube__NetworkRule *rule = xnew(Cube__NetworkRule);
        cube__network_rule__init(rule);
        rule->domain = xstrdup(pattern);
        array_append(policy->rules, policy->n_rules, rule);
        for (size_t i = 0; i < json_array_size(list); i++) {
            if (!parse_rule(json_array_get(list, i), rule, err))
                return error_prefix(err, "network.rules: %s", pattern);
        }
    }
    return true;
}

static bool is_host(const char *text)
{
    uint32_t address;
    char name[DOMAIN_SIZE];
    return address_parse(text, &address) || domain_parse(text, strlen(text), name);
}

static bool parse_proxy(json_t *source, Cube__NetworkPolicy *policy, struct error *err)
{
    if (!source)
        return true;
    if (!fields_check(source, "network.egressProxy", proxy_fields, ARRAY_SIZE(proxy_fields), err))
        return false;
    json_t *tls = json_object_get(source, "tls");
    if (tls && !fields_check(tls, "network.egressProxy.tls", proxy_tls_fields,
                             ARRAY_SIZE(proxy_tls_fields), err))
        return false;
    Cube__NetworkText password = CUBE__NETWORK_TEXT__INIT;
    password.text = (char *)json_get_text(source, "password");
    Cube__NetworkProxy proxy = CUBE__NETWORK_PROXY__INIT;
    proxy.address = (char *)json_get_text(source, "address");
    proxy.username = (char *)json_get_text(source, "username");
    proxy.password = *password.text ? &password : NULL;
    proxy.tls = field_bool(tls, "enabled", false);
    proxy.server_name = (char *)json_get_text(tls, "serverName");
    proxy.ca_pem = (char *)json_get_text(tls, "caCert");

    char host[DOMAIN_SIZE];
    uint16_t port;
    if (!address_split(proxy.address, host, sizeof(host), &port) || !is_host(host))
        return refuse_entry("egressProxy.address", proxy.address, "HOST:PORT", err);
    if (*proxy.server_name && !is_host(proxy.server_name))
        return refuse_entry("egressProxy.tls.serverName", proxy.server_name, "a host name", err);
    if (proxy.password && !*proxy.username)
        return error_set(err, ERROR_INVALID, "network.egressProxy.password needs a username");
    if (!proxy.tls && (*proxy.server_name || *proxy.ca_pem))
        return error_set(err, ERROR_INVALID, "network.egressProxy.tls has options but is off");
    policy->proxy = message_copy(&proxy);
    return true;
}

Cube__NetworkPolicy *network_policy_parse(json_t *network, bool internet, struct error *err)
{
    if (!fields_check(network, "network", network_fields, ARRAY_SIZE(network_fields), err))
        return NULL;
    auto_message Cube__NetworkPolicy *policy = xnew(Cube__NetworkPolicy);
    cube__network_policy__init(policy);
    policy->no_internet = !internet;
    policy->bytes_per_second = (uint64_t)field_int(network, "maxBytesPerSecond", 0);
    policy->connections = (uint32_t)field_int(network, "maxConnections", 0);
    bool ok = parse_lists(network, policy, err) &&
              parse_rules(json_object_get(network, "rules"), policy, err) &&
              parse_proxy(json_object_get(network, "egressProxy"), policy, err);
    return ok ? take_pointer(&policy) : NULL;
}

static void show_list(json_t *network, const char *name, char *const *texts, size_t count)
{
    if (count > 0)
        json_object_set_new(network, name, field_from_texts(texts, count));
}

static json_t *show_rules(const Cube__NetworkPolicy *policy)
{
    json_t *rules = json_object();
    for (size_t i = 0; i < policy->n_rules; i++) {
        const Cube__NetworkRule *rule = policy->rules[i];
        json_t *headers = json_object();
        for (size_t j = 0; j < rule->n_headers; j++) {
            const Cube__NetworkText *value = rule->headers[j]->value;
            json_object_set_new(headers, rule->headers[j]->name,
                                json_text(value->sealed.len ? HIDDEN : value->text));
        }
        json_object_set_new(rules, rule->domain,
                            json_pack("[{s{so}}]", "transform", "headers", headers));
    }
    return rules;
}

static json_t *show_proxy(const Cube__NetworkProxy *proxy)
{
    json_t *tls = proxy->tls ? json_pack("{sb ss*}", "enabled", true, "serverName",
                                         *proxy->server_name ? proxy->server_name : NULL)
                             : NULL;
    return json_pack("{ss ss* so*}", "address", proxy->address, "username",
                     *proxy->username ? proxy->username : NULL, "tls", tls);
}

void network_policy_show(const Cube__NetworkPolicy *policy, json_t *network)
{
    if (!policy)
        return;
    show_list(network, "allowOut", policy->allow, policy->n_allow);
    show_list(network, "denyOut", policy->deny, policy->n_deny);
    show_list(network, "dnsServers", policy->dns_servers, policy->n_dns_servers);
    if (policy->n_rules > 0)
        json_object_set_new(network, "rules", show_rules(policy));
    if (policy->proxy)
        json_object_set_new(network, "egressProxy", show_proxy(policy->proxy));
    if (policy->bytes_per_second)
        json_object_set_new(network, "maxBytesPerSecond",
                            json_integer((json_int_t)policy->bytes_per_second));
    if (policy->connections)
        json_object_set_new(network, "maxConnections", json_integer(policy->connections));
}
