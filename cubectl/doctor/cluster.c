/* The cluster as a client sees it. */
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/process.h"
#include "cubectl/doctor/check.h"
#include "cubectl/frame/client.h"

#define SEE_LOGS "read the daemons' logs; cubectl status says where they are"

enum {
    COMMAND_TIMEOUT_MS = 60000
};

/* NULL, with the finding made, if the call fails. */
static json_t *get(struct finding *finding, const char *path, const char *fix)
{
    json_t *reply = NULL;
    struct error err;
    if (client_call("GET", path, NULL, &reply, &err))
        return reply;
    if (err.code == ERROR_FORBIDDEN)
        found_nothing(finding, "it needs an operator's key");
    else
        found_failure(finding, err.code == ERROR_UNAUTHENTICATED ? "set E2B_API_KEY" : fix, "%s",
                      err.message);
    return NULL;
}

static void check_nodes(struct finding *finding)
{
    auto_json json_t *nodes = get(finding, "/nodes", SEE_LOGS);
    if (!nodes)
        return;
    size_t i, ready = 0;
    json_t *node;
    json_array_foreach (nodes, i, node) {
        if (json_is_true(json_object_get(node, "held")))
            found_warning(finding, "see cubectl node show, then run cubectl node prune",
                          "the node %s has seen a later database than the scheduler has",
                          json_get_text(node, "nodeID"));
        if (json_is_true(json_object_get(node, "ready")))
            ready++;
        else
            found_warning(finding, "run cubectl doctor on it, or cubectl node remove",
                          "the node %s is %s", json_get_text(node, "nodeID"),
                          json_get_text(node, "state"));
    }
    if (ready == 0)
        found_failure(finding, "run cubectl doctor on a node", "no node is ready");
    found_ok(finding, "%zu of %zu are ready", ready, json_array_size(nodes));
}

static void check_store(struct finding *finding)
{
    auto_json json_t *store =
        get(finding, "/store", "see that the scheduler can reach what [store] names");
    json_int_t unsent = json_integer_value(json_object_get(store, "unsent"));
    if (unsent > 0)
        found_warning(finding, "if this lasts, " SEE_LOGS,
                      "%lld saved things are not in it yet, and would be lost with their nodes",
                      unsent);
    else if (store)
        found_ok(finding, "%s takes a write", json_get_text(store, "location"));
}

static void check_sandbox(struct finding *finding)
{
    auto_json json_t *request = json_pack("{ss si}", "templateID", "base", "timeout", 120);
    auto_json json_t *sandbox = NULL;
    struct error err;
    if (!client_call("POST", "/sandboxes", request, &sandbox, &err)) {
        if (err.code == ERROR_QUOTA)
            found_warning(finding, "end some sandboxes, or raise the quota", "%s", err.message);
        else
            found_failure(finding, SEE_LOGS, "none can be made: %s", err.message);
        return;
    }
    const char *id = json_get_text(sandbox, "sandboxID");
    auto_free char *path = client_path("/sandboxes/%s", id);
    auto_free char *cubectl = paths_program("cubectl");
    if (process_run(ARGV(cubectl, "sandbox", "exec", id, "--", "true"), NULL,
                    COMMAND_TIMEOUT_MS * time_scale(), NULL, &err))
        found_ok(finding, "a new one ran a command at once");
    else
        found_failure(finding, "see that the proxy runs, and that clients can reach it",
                      "a new one cannot run a command: %s", err.message);
    if (!client_call("DELETE", path, NULL, NULL, &err))
        found_failure(finding, SEE_LOGS, "%s cannot be ended: %s", id, err.message);
}

const struct check cluster_checks[] = {
    {"nodes", NEEDS_API, check_nodes},
    {"store", NEEDS_API, check_store},
    {"sandbox", NEEDS_API, check_sandbox},
    {0},
};
