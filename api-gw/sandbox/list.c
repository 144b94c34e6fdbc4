#include "api-gw/frame/field.h"
#include "api-gw/frame/page.h"
#include "api-gw/sandbox/routes.h"
#include "api-gw/sandbox/view.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/http/url.h"

enum {
    FILTER_ITEMS_MAX = 256
};

/* The SDKs percent-encode each name and value before they make a query string of them. Text that
 * cannot be the result of that is taken as it is. */
static char *decode_again(const char *text)
{
    char *decoded = url_decode(text, strlen(text), false);
    return decoded ? decoded : xstrdup(text);
}

static bool add_filter(json_t *filter, const char *name, const char *value)
{
    auto_free char *key = decode_again(name), *text = decode_again(value);
    return json_object_set_new(filter, key, json_string(text)) == 0;
}

/* The parameter holds a query string of its own: "user=abc&app=prod". */
static json_t *read_metadata(const struct api_request *request, struct error *err)
{
    auto_json json_t *filter = json_object();
    const char *rest = api_query(request, "metadata");
    char *name, *value;
    while (rest && url_query_next(&rest, &name, &value)) {
        bool ok = name && add_filter(filter, name, value);
        free(name);
        free(value);
        if (!ok || json_object_size(filter) > FILTER_ITEMS_MAX) {
            error_format(err, ERROR_INVALID,
                         "metadata must be up to %d URL-encoded pairs, as in a=1&b=2",
                         FILTER_ITEMS_MAX);
            return NULL;
        }
    }
    return take_pointer(&filter);
}

static bool add_states(char *list, Cube__SandboxQuery *query, struct error *err)
{
    for (const char *state; (state = strsep(&list, ","));) {
        if (text_equal(state, "running"))
            query->running = true;
        else if (text_equal(state, "paused"))
            query->paused = true;
        else if (*state)
            return error_set(err, ERROR_INVALID, "state must be running or paused");
    }
    return true;
}

/* Clients either repeat the parameter or join its values with commas. */
static bool read_states(const struct api_request *request, Cube__SandboxQuery *query,
                        struct error *err)
{
    const char *rest = http_request(request->http)->query;
    char *name, *value;
    while (url_query_next(&rest, &name, &value)) {
        bool ok = !name || !text_equal(name, "state") || add_states(value, query, err);
        free(name);
        free(value);
        if (!ok)
            return false;
    }
    if (!query->running && !query->paused)
        query->running = query->paused = true;
    return true;
}

static bool read_filters(const struct api_request *request, Cube__SandboxQuery *query,
                         struct error *err)
{
    const char *order = api_query(request, "order");
    const char *started = api_query(request, "startedAfter");
    const char *template_name = api_query(request, "template");
    if (order && !text_equal(order, "asc") && !text_equal(order, "desc"))
        return error_set(err, ERROR_INVALID, "order must be asc or desc");
    if (started && !clock_parse(started, &query->started_after))
        return error_set(err, ERROR_INVALID, "startedAfter must be an RFC 3339 time");
    query->oldest_first = order && text_equal(order, "asc");
    query->template_name = (char *)(template_name ? template_name : "");
    return read_states(request, query, err);
}

/* Adds a page to `views`, and returns it. */
static Cube__SandboxPage *fetch_page(const struct api_request *request, Cube__SandboxQuery query,
                                     json_t *views, struct error *err)
{
    auto_json json_t *filter = read_metadata(request, err);
    if (!filter)
        return NULL;
    auto_free Cube__Pair **pairs = field_to_pairs(filter, &query.n_metadata);
    query.metadata = pairs;
    query.team = (char *)request->team;
    Cube__SandboxPage *page = NULL;
    if (!api_call(&cube__sandboxes__descriptor, "List", &query, &page, API_CALL_READ, err))
        return NULL;
    for (size_t i = 0; i < page->n_sandboxes; i++)
        json_array_append_new(views, sandbox_view_listed(page->sandboxes[i]));
    return page;
}

/* Every running sandbox, in one reply. */
static bool list_v1(struct api_request *request, struct error *err)
{
    Cube__SandboxQuery query = CUBE__SANDBOX_QUERY__INIT;
    query.running = true;
    query.limit = PAGE_MAX;
    auto_json json_t *views = json_array();
    auto_message Cube__SandboxPage *last = NULL;
    do {
        Cube__SandboxPage *page = fetch_page(request, query, views, err);
        if (!page)
            return false;
        message_free(last);
        last = page;
        query.after = page->next;
    } while (query.after);
    return api_reply(request, 200, take_pointer(&views));
}

static bool list_v2(struct api_request *request, struct error *err)
{
    Cube__SandboxQuery query = CUBE__SANDBOX_QUERY__INIT;
    struct page wanted;
    if (!page_read(request, &wanted, err) || !read_filters(request, &query, err))
        return false;
    query.limit = wanted.limit;
    query.after = wanted.after;
    auto_json json_t *views = json_array();
    auto_message Cube__SandboxPage *page = fetch_page(request, query, views, err);
    if (!page)
        return false;
    page_announce(request, page->next);
    auto_free char *total = xasprintf("%u", page->total_running);
    if (query.running)
        api_reply_header(request, "X-Total-Running", total);
    return api_reply(request, 200, take_pointer(&views));
}

static const struct api_route routes[] = {
    {"GET", "/sandboxes", API_READ, API_LIST, list_v1},
    {"GET", "/v2/sandboxes", API_READ, API_LIST, list_v2},
};

void sandbox_list_routes_add(void)
{
    api_add_routes(routes, ARRAY_SIZE(routes));
}
