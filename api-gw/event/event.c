#include "common/event/event.h"

#include "api-gw/event/routes.h"
#include "api-gw/frame/route.h"
#include "common/base/text.h"
#include "common/http/url.h"

enum {
    EVENTS_DEFAULT = 10,
    EVENTS_MAX = 100,
    OFFSET_MAX = 100000,
};

/* The parameter may be repeated, and may hold a list. */
static bool read_types(const struct api_request *request, uint32_t *types, struct error *err)
{
    for (const char *query = http_request(request->http)->query;;) {
        auto_free char *name = NULL, *value = NULL;
        if (!url_query_next(&query, &name, &value))
            break;
        for (char *rest = value; name && text_equal(name, "types") && rest;) {
            if (!event_type_add(types, strsep(&rest, ","), err))
                return false;
        }
    }
    *types = *types ? *types : EVENT_TYPES_ALL;
    return true;
}

static bool list_events(struct api_request *request, struct error *err)
{
    const char *sandbox = api_param(request, "sandboxID"), *order = api_query(request, "orderAsc");
    int64_t offset = 0, limit = EVENTS_DEFAULT;
    Cube__EventQuery query = CUBE__EVENT_QUERY__INIT;
    if (!api_query_int(request, "offset", 0, OFFSET_MAX, &offset, err) ||
        !api_query_int(request, "limit", 1, EVENTS_MAX, &limit, err) ||
        !read_types(request, &query.types, err))
        return false;
    query.team = (char *)request->team;
    query.sandbox_id = (char *)(sandbox ? sandbox : "");
    query.offset = (uint32_t)offset;
    query.limit = (uint32_t)limit;
    /* Python's clients write True. */
    query.oldest_first = order && strcasecmp(order, "true") == 0;
    if (order && !query.oldest_first && strcasecmp(order, "false") != 0)
        return error_set(err, ERROR_INVALID, "orderAsc must be true or false");

    auto_message Cube__EventList *list = NULL;
    if (!api_call(&cube__events__descriptor, "List", &query, &list, API_CALL_READ, err))
        return false;
    json_t *views = json_array();
    for (size_t i = 0; i < list->n_events; i++)
        json_array_append_new(views, event_to_json(list->events[i], EVENT_FOR_API));
    return api_reply(request, 200, views);
}

static const struct api_route routes[] = {
    {"GET", "/events/sandboxes", API_READ, API_LIST, list_events},
    {"GET", "/events/sandboxes/{sandboxID}", API_READ, API_LIST, list_events},
};

void event_routes_add(void)
{
    api_add_routes(routes, ARRAY_SIZE(routes));
}
