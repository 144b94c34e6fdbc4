#include "api-gw/mcp/proxy.h"

#include <event2/http.h>

#include "api-gw/mcp/settings.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/cluster/dial.h"
#include "common/cluster/peer.h"
#include "common/tls/session.h"

enum {
    CONNECT_TIMEOUT_MS = 10000
};

bool proxy_parse_url(const char *url, struct proxy_address *address, struct error *err)
{
    *address = (struct proxy_address){.secure = text_after(url, "https://")};
    struct evhttp_uri *uri =
        address->secure || text_after(url, "http://") ? evhttp_uri_parse(url) : NULL;
    const char *host = uri ? evhttp_uri_get_host(uri) : NULL;
    bool valid = host && *host && strlen(evhttp_uri_get_path(uri)) <= 1 && !strpbrk(url, "@?#") &&
                 strlen(host) < sizeof address->host;
    if (valid) {
        text_copy(address->host, sizeof address->host, host + (*host == '['));
        address->host[strcspn(address->host, "]")] = '\0';
        address->port = evhttp_uri_get_port(uri);
        if (address->port <= 0)
            address->port = address->secure ? 443 : 80;
    }
    if (uri)
        evhttp_uri_free(uri);
    return valid || error_set(err, ERROR_INVALID,
                              "'%s' is not of the form https://HOST:PORT or http://HOST:PORT", url);
}

static int connect_to_any(const struct proxy_address *address, struct error *err)
{
    auto_free char *text = peer_address(address->host, address->port);
    return dial_address(text, CONNECT_TIMEOUT_MS * time_scale(), err);
}

static bool secure(struct transport *transport, const char *host, struct error *err)
{
    static SSL_CTX *context;
    if (!context)
        context = tls_client_context(*mcp_settings.proxy_ca ? mcp_settings.proxy_ca : NULL, err);
    return context && tls_connect(transport, context, host, CONNECT_TIMEOUT_MS * time_scale(), err);
}

struct transport *proxy_dial(struct error *err)
{
    struct proxy_address address;
    int fd =
        proxy_parse_url(mcp_settings.proxy_url, &address, err) ? connect_to_any(&address, err) : -1;
    auto_transport struct transport *transport = fd >= 0 ? transport_new(fd) : NULL;
    if (transport && (!address.secure || secure(transport, address.host, err)))
        return take_pointer(&transport);
    error_format_prefix(err, "the gateway cannot reach the proxy at %s ([mcp] proxy_url)",
                        mcp_settings.proxy_url);
    return NULL;
}
