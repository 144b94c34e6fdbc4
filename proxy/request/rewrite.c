#include "proxy/request/rewrite.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "proxy/request/access.h"

#define PORT_MARK "${PORT}"

char *rewrite_host(const struct http_request *request, const Cube__Route *route, uint16_t port)
{
    if (port == CHANNEL_ENVD_PORT || !route->ingress || !*route->ingress->mask_host)
        return xstrdup(request->host);
    char *host = xstrdup(route->ingress->mask_host);
    for (const char *mark; (mark = strstr(host, PORT_MARK));) {
        char *next =
            xasprintf("%.*s%u%s", (int)(mark - host), host, port, mark + strlen(PORT_MARK));
        free(host);
        host = next;
    }
    return host;
}

void rewrite_headers(const struct http_request *request, const struct address *address,
                     struct http_headers *headers)
{
    static const char *const ours[] = {"E2b-Sandbox-Id", "E2b-Sandbox-Port", ACCESS_TRAFFIC_HEADER,
                                       "X-Forwarded-Prefix"};
    http_headers_pass_on(headers, &request->headers);
    for (size_t i = 0; i < ARRAY_SIZE(ours); i++)
        http_headers_remove(headers, ours[i]);
    if (address->port == CHANNEL_ENVD_PORT)
        return;
    const char *earlier = http_headers_get(headers, "X-Forwarded-For");
    auto_free char *chain =
        earlier ? xasprintf("%s, %s", earlier, request->peer) : xstrdup(request->peer);
    http_headers_set(headers, "X-Forwarded-For", chain);
    http_headers_set(headers, "X-Forwarded-Host", request->host);
    /* A load balancer in front that ends TLS knows better. */
    if (request->secure || !http_headers_get(headers, "X-Forwarded-Proto"))
        http_headers_set(headers, "X-Forwarded-Proto", request->secure ? "https" : "http");
    if (address->prefix_length) {
        auto_free char *prefix = xstrndup(request->path, address->prefix_length);
        http_headers_set(headers, "X-Forwarded-Prefix", prefix);
    }
}

void rewrite_location(const struct http_request *request, const struct address *address,
                      struct http_headers *reply)
{
    const char *location = http_headers_get(reply, "Location");
    if (!location || location[0] != '/' || location[1] == '/' ||
        strncmp(location, request->path, address->prefix_length) == 0)
        return;
    auto_free char *moved =
        xasprintf("%.*s%s", (int)address->prefix_length, request->path, location);
    http_headers_set(reply, "Location", moved);
}
