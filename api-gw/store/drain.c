#include "api-gw/frame/route.h"
#include "api-gw/sandbox/view.h"
#include "api-gw/store/routes.h"
#include "proto/drain.pb-c.h"

enum {
    WAIT_SECONDS_MAX = 20
};

static bool ask(const struct api_request *request, const char *method, Cube__DrainReport **report,
                struct error *err)
{
    int64_t seconds = 0;
    if (report && !api_query_int(request, "wait", 0, WAIT_SECONDS_MAX, &seconds, err))
        return false;
    Cube__DrainQuery query = CUBE__DRAIN_QUERY__INIT;
    query.node = (char *)api_param(request, "nodeID");
    query.wait_ms = (uint32_t)seconds * 1000;
    return api_call(&cube__drains__descriptor, method, &query, report, NULL, err);
}

static json_t *report_json(const Cube__DrainReport *report)
{
    json_t *items = json_array();
    for (size_t i = 0; i < report->n_items; i++) {
        const Cube__DrainItem *item = report->items[i];
        json_array_append_new(
            items, json_pack("{ss ss ss ss* ss* so*}", "kind", item->kind, "id", item->id,
                             "outcome", item->outcome, "nodeID", *item->node ? item->node : NULL,
                             "savedState", item->saved ? saved_state_name(item->saved) : NULL,
                             "reason", *item->reason ? json_text(item->reason) : NULL));
    }
    return json_pack("{ss ss so}", "nodeID", report->node, "state", report->state, "items", items);
}

static bool cordon(struct api_request *request, struct error *err)
{
    return ask(request, "Cordon", NULL, err) && api_reply(request, 204, NULL);
}

static bool uncordon(struct api_request *request, struct error *err)
{
    return ask(request, "Uncordon", NULL, err) && api_reply(request, 204, NULL);
}

static bool start_drain(struct api_request *request, struct error *err)
{
    auto_message Cube__DrainReport *report = NULL;
    return ask(request, "Start", &report, err) && api_reply(request, 202, report_json(report));
}

static bool watch_drain(struct api_request *request, struct error *err)
{
    auto_message Cube__DrainReport *report = NULL;
    return ask(request, "Watch", &report, err) && api_reply(request, 200, report_json(report));
}

void drain_routes_add(void)
{
    static const struct api_route routes[] = {
        {"POST", "/nodes/{nodeID}/cordon", API_OPERATOR, API_NO_BODY, cordon},
        {"POST", "/nodes/{nodeID}/uncordon", API_OPERATOR, API_NO_BODY, uncordon},
        {"POST", "/nodes/{nodeID}/drain", API_OPERATOR, API_NO_BODY, start_drain},
        {"GET", "/nodes/{nodeID}/drain", API_OPERATOR, API_NO_BODY, watch_drain},
    };
    api_add_routes(routes, ARRAY_SIZE(routes));
}
