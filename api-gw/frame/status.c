#include "api-gw/frame/status.h"

#include "api-gw/frame/route.h"
#include "proto/control.pb-c.h"

static const unsigned char openapi[] = {
#include "api-gw/openapi.json.inc"
};

static bool get_health(struct api_request *request, struct error *err)
{
    (void)err;
    return api_reply(request, 204, NULL);
}

static bool fetch_nodes(Cube__NodeStatusList **list, struct error *err)
{
    const Cube__Empty empty = CUBE__EMPTY__INIT;
    return api_call(&cube__nodes__descriptor, "List", &empty, list, API_CALL_READ, err);
}

static bool get_ready(struct api_request *request, struct error *err)
{
    auto_message Cube__NodeStatusList *list = NULL;
    if (!fetch_nodes(&list, err))
        return false;
    for (size_t i = 0; i < list->n_nodes; i++) {
        if (list->nodes[i]->ready)
            return api_reply(request, 204, NULL);
    }
    return error_set(err, ERROR_UNAVAILABLE, "no node is ready");
}

static bool list_nodes(struct api_request *request, struct error *err)
{
    auto_message Cube__NodeStatusList *list = NULL;
    if (!fetch_nodes(&list, err))
        return false;
    json_t *nodes = json_array();
    for (size_t i = 0; i < list->n_nodes; i++) {
        const Cube__NodeInfo *info = list->nodes[i]->info;
        const Cube__Usage *usage = list->nodes[i]->usage;
        json_array_append_new(
            nodes,
            json_pack("{ss ss sb sb s{sI sI sI} s{sI sI sI sI}}", "nodeID", info->node_id,
                      "backend", info->backend, "ready", list->nodes[i]->ready, "keepsMemory",
                      info->keeps_memory, "capacity", "sandboxes", (json_int_t)info->max_sandboxes,
                      "cpus", (json_int_t)info->cpus, "memoryMB", (json_int_t)info->memory_mb,
                      "usage", "sandboxes", (json_int_t)usage->sandboxes, "cpus",
                      (json_int_t)usage->cpus, "memoryMB", (json_int_t)usage->memory_mib, "paused",
                      (json_int_t)usage->paused));
    }
    return api_reply(request, 200, nodes);
}

static bool get_openapi(struct api_request *request, struct error *err)
{
    return http_reply(request->http, 200, "application/json", openapi, sizeof openapi, err);
}

static const struct api_route routes[] = {
    {"GET", "/health", API_PUBLIC, API_NO_BODY, get_health},
    {"GET", "/ready", API_PUBLIC, API_NO_BODY, get_ready},
    {"GET", "/openapi.json", API_PUBLIC, API_NO_BODY, get_openapi},
    {"GET", "/nodes", API_OPERATOR, API_NO_BODY, list_nodes},
};

void status_routes_add(void)
{
    api_add_routes(routes, ARRAY_SIZE(routes));
}
