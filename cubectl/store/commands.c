#include "cubectl/store/commands.h"

#include "common/base/text.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"

static bool show_store(struct invocation *call, const char *method, const char *path,
                       struct error *err)
{
    static const struct column columns[] = {{"LOCATION", "location"},
                                            {"SHARED", "shared"},
                                            {"BUNDLES", "bundles"},
                                            {"UNSENT", "unsent"},
                                            {"CHUNKS", "chunks"},
                                            {"BYTES", "bytes"},
                                            {0}};
    auto_json json_t *status = NULL;
    if (!client_call(method, path, NULL, &status, err))
        return false;
    auto_json json_t *rows = json_pack("[O]", status);
    if (call->json)
        output_json(status);
    else
        output_table(call, rows, columns);
    return true;
}

static bool status(struct invocation *call, struct error *err)
{
    return show_store(call, "GET", "/store", err);
}

static bool tidy(struct invocation *call, struct error *err)
{
    return show_store(call, "POST", "/store/tidy", err);
}

static bool cordon(struct invocation *call, struct error *err)
{
    auto_free char *path = client_path("/nodes/%s/cordon", call->operands[0]);
    return client_call("POST", path, NULL, NULL, err);
}

static bool uncordon(struct invocation *call, struct error *err)
{
    auto_free char *path = client_path("/nodes/%s/uncordon", call->operands[0]);
    return client_call("POST", path, NULL, NULL, err);
}

static bool drain(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"KIND", "kind"},
                                            {"ID", "id"},
                                            {"OUTCOME", "outcome"},
                                            {"NODE", "nodeID"},
                                            {"KEPT", "savedState"},
                                            {"REASON", "reason"},
                                            {0}};
    auto_free char *path = client_path("/nodes/%s/drain?wait=5", call->operands[0]);
    auto_json json_t *report = NULL;
    if (!client_call("POST", path, NULL, &report, err))
        return false;
    while (text_equal(json_get_text(report, "state"), "running")) {
        if (!call->json)
            fprintf(stderr, "draining: %zu done\n",
                    json_array_size(json_object_get(report, "items")));
        json_decref(take_pointer(&report));
        if (!client_call("GET", path, NULL, &report, err))
            return error_prefix(err, "the drain may not be over; run this again");
    }
    if (call->json)
        output_json(report);
    else
        output_table(call, json_object_get(report, "items"), columns);
    const char *state = json_get_text(report, "state");
    return text_equal(state, "drained") ||
           error_set(err, ERROR_CONFLICT, "the drain of node %s is %s", call->operands[0], state);
}

const struct command store_commands[] = {
    {"node cordon", "NAME", "Give a node no new work", cordon, NULL, "node cordon worker-1"},
    {"node uncordon", "NAME", "Give a node work again, and end any drain of it", uncordon, NULL,
     "node uncordon worker-1"},
    {"node drain", "NAME", "Cordon a node, and move its sandboxes and volumes to others", drain,
     NULL, "node drain worker-1"},
    {"store status", "", "Check the shared store, and show what it holds", status, NULL,
     "store status --json"},
    {"store tidy", "", "Send what the store lacks, and remove what need not be kept", tidy, NULL,
     "store tidy"},
    {0},
};
