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

static bool get_openapi(struct api_request *request, struct error *err)
{
    return http_reply(request->http, 200, "application/json", openapi, sizeof openapi, err);
}

static const struct api_route routes[] = {
    {"GET", "/health", API_PUBLIC, API_NO_BODY, get_health},
    {"GET", "/ready", API_PUBLIC, API_NO_BODY, get_ready},
    {"GET", "/openapi.json", API_PUBLIC, API_NO_BODY, get_openapi},
};

void status_routes_add(void)
{
    api_add_routes(routes, ARRAY_SIZE(routes));
}
