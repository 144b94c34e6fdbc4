#include "cubectl/cluster/node.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"

static void summarise(json_t *row)
{
    char roles[32] = "";
    const json_t *list = json_object_get(row, "roles");
    for (size_t i = 0, at = 0; i < json_array_size(list); i++, at = strlen(roles))
        text_format(roles + at, sizeof(roles) - at, "%s%s", i ? "," : "",
                    json_string_value(json_array_get(list, i)));
    json_object_set_new(row, "roles", json_text(roles));
    if (json_is_true(json_object_get(row, "held")))
        json_object_set_new(row, "state", json_sprintf("%s,held", json_get_text(row, "state")));
    output_add_shares(row, "capacity");
}

static bool list(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"NODE", "nodeID"},           {"ROLES", "roles"},
                                            {"STATE", "state"},           {"BACKEND", "backend"},
                                            {"RUNNING", "sandboxes"},     {"CPUS", "cpus"},
                                            {"MEMORY (MiB)", "memoryMB"}, {"PAUSED", "paused"},
                                            {"CORDONED", "cordoned"},     {0}};
    auto_json json_t *rows = NULL;
    if (!client_call("GET", "/nodes?all=true", NULL, &rows, err))
        return false;
    for (size_t i = 0; !call->json && i < json_array_size(rows); i++)
        summarise(json_array_get(rows, i));
    output_table(call, rows, columns);
    return true;
}

static bool show(struct invocation *call, struct error *err)
{
    auto_free char *path = client_path("/nodes/%s", call->operands[0]);
    auto_json json_t *node = NULL;
    if (!client_call("GET", path, NULL, &node, err))
        return false;
    output_json(node);
    return true;
}

static bool token(struct invocation *call, struct error *err)
{
    int64_t seconds = 0;
    if (!invocation_int(call, "ttl", 1, INT32_MAX, &seconds, err))
        return false;
    auto_json json_t *wanted = json_pack("{s[]}", "roles"), *made = NULL;
    const char *roles = invocation_option(call, "roles"), *name = invocation_option(call, "name");
    auto_free char *copy = roles ? xstrdup(roles) : NULL;
    for (char *rest = copy, *role; (role = strsep(&rest, ","));)
        json_array_append_new(json_object_get(wanted, "roles"), json_text(text_trim(role)));
    if (name)
        json_object_set_new(wanted, "name", json_text(name));
    if (seconds)
        json_object_set_new(wanted, "ttlSeconds", json_integer(seconds));
    if (!client_call("POST", "/join-tokens", wanted, &made, err))
        return false;
    output_field(call, made, "token");
    return true;
}

static bool remove_node(struct invocation *call, struct error *err)
{
    auto_free char *path = client_path("/nodes/%s?force=%s", call->operands[0],
                                       invocation_option(call, "force") ? "true" : "false");
    return client_call("DELETE", path, NULL, NULL, err);
}

static bool prune(struct invocation *call, struct error *err)
{
    auto_free char *path = client_path("/nodes/%s/prune", call->operands[0]);
    return client_call("POST", path, NULL, NULL, err);
}

static const struct command_option token_options[] = {
    {"roles", "LIST", "some of node, gateway and proxy, with commas (default node)"},
    {"name", "NAME", "only for a machine of this name, which may replace an earlier one"},
    {"ttl", "SECONDS", "how long it can be used (default 900, at most 86400)"},
    {0},
};

static const struct command_option remove_options[] = {
    {"force", NULL, "give up the sandboxes that are on it"},
    {0},
};

const struct command node_commands[] = {
    {"node list", "", "List the machines, with their state, usage and capacity", list, NULL,
     "node list"},
    {"node show", "NODE", "Describe a machine", show, NULL, "node show worker-1"},
    {"node token", "", "Print a token with which one machine can join", token, token_options,
     "node token --roles gateway,proxy"},
    {"node remove", "NODE", "Remove a machine and revoke its certificates", remove_node,
     remove_options, "node remove worker-1"},
    {"node prune", "NODE", "Let a held node delete what the restored database does not list", prune,
     NULL, "node prune worker-1"},
    {0},
};
