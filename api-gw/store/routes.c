#include "api-gw/store/routes.h"

#include "api-gw/frame/route.h"
#include "proto/bundle.pb-c.h"

static bool reply_status(struct api_request *request, const char *method,
                         const struct rpc_options *options, struct error *err)
{
    const Cube__Empty empty = CUBE__EMPTY__INIT;
    auto_message Cube__SharedStoreStatus *status = NULL;
    return api_call(&cube__shared_store__descriptor, method, &empty, &status, options, err) &&
           api_reply(request, 200,
                     json_pack("{ss so sb sI sI sI sI}", "kind", status->kind, "location",
                               json_text(status->location), "shared", status->in_use, "bundles",
                               (json_int_t)status->bundles, "unsent", (json_int_t)status->unsent,
                               "chunks", (json_int_t)status->chunks, "bytes",
                               (json_int_t)status->bytes));
}

static bool get_status(struct api_request *request, struct error *err)
{
    return reply_status(request, "Status", API_CALL_READ, err);
}

static bool tidy(struct api_request *request, struct error *err)
{
    return reply_status(request, "Tidy", API_CALL_SLOW, err);
}

void store_routes_add(void)
{
    static const struct api_route routes[] = {
        {"GET", "/store", API_OPERATOR, API_NO_BODY, get_status},
        {"POST", "/store/tidy", API_OPERATOR, API_NO_BODY, tidy},
    };
    api_add_routes(routes, ARRAY_SIZE(routes));
}
