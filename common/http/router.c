#include "common/http/router.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/http/engine/exchange.h"
#include "common/http/url.h"

/* Walks both. Parameters are stored only if `exchange` is given. */
static bool walk(const char *pattern, const char *path, struct http_exchange *exchange)
{
    while (*pattern) {
        if (*pattern != '{') {
            if (*pattern++ != *path++)
                return false;
            continue;
        }
        const char *name = pattern + 1;
        size_t name_length = strcspn(name, ".}");
        bool rest = name[name_length] == '.';
        size_t length = rest ? strlen(path) : strcspn(path, "/");
        auto_free char *value = url_decode(path, length, false);
        if (!value || (length == 0 && !rest))
            return false;
        if (exchange) {
            struct exchange_param param = {exchange_keep(exchange, xstrndup(name, name_length)),
                                           exchange_keep(exchange, take_pointer(&value))};
            array_append(exchange->params, exchange->param_count, param);
        }
        pattern = name + strcspn(name, "}") + 1;
        path += length;
    }
    return !*path;
}

bool http_match(struct http_exchange *exchange, const char *pattern)
{
    if (!walk(pattern, exchange->request.path, NULL))
        return false;
    exchange->param_count = 0;
    return walk(pattern, exchange->request.path, exchange);
}

const char *http_param(const struct http_exchange *exchange, const char *name)
{
    for (size_t i = 0; i < exchange->param_count; i++)
        if (text_equal(exchange->params[i].name, name))
            return exchange->params[i].value;
    return NULL;
}

static bool takes(const struct http_route *route, const char *method)
{
    return !route->method || text_equal(route->method, method) ||
           (text_equal(route->method, "GET") && text_equal(method, "HEAD"));
}

bool http_dispatch(struct http_exchange *exchange, const struct http_route *routes, size_t count,
                   void *context, struct error *err)
{
    const struct http_request *request = &exchange->request;
    char allowed[128] = "";
    for (size_t i = 0; i < count; i++) {
        if (!http_match(exchange, routes[i].pattern))
            continue;
        if (takes(&routes[i], request->method))
            return routes[i].handle(exchange, context, err);
        size_t used = strlen(allowed);
        text_format(allowed + used, sizeof(allowed) - used, "%s%s", used ? ", " : "",
                    routes[i].method);
    }
    if (!*allowed)
        return error_set(err, ERROR_NOT_FOUND, "there is no route %s", request->path);
    http_set_header(exchange, "Allow", allowed);
    auto_free char *message =
        xasprintf("%s takes %s, not %s", request->path, allowed, request->method);
    return http_reply_error(exchange, 405, message, err);
}
