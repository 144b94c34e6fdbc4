/* Any TCP port as an upgraded request, which passes wherever a WebSocket does. */
#include "common/base/text.h"
#include "common/http/router.h"
#include "guest/agent/envd/access.h"
#include "guest/agent/envd/envd.h"
#include "guest/agent/system/loopback.h"

#define PROTOCOL "tcp"

bool envd_join(struct http_exchange *exchange, int socket, struct error *err)
{
    auto_transport struct transport *local = transport_new(socket);
    if (!http_request(exchange)->upgrade ||
        !http_headers_has_token(&http_request(exchange)->headers, "Upgrade", PROTOCOL))
        return error_set(err, ERROR_INVALID,
                         "this needs HTTP/1.1 and 'Upgrade: " PROTOCOL
                         "', which a load balancer on the way must pass on");
    http_set_header(exchange, "Upgrade", PROTOCOL);
    struct transport *client = http_upgrade(exchange, err);
    if (client)
        transport_join(client, local, NULL);
    return client != NULL;
}

bool envd_tunnel(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    int64_t port;
    if (!access_check(exchange, err))
        return false;
    if (!text_to_int(http_param(exchange, "port"), 1, UINT16_MAX, &port))
        return error_set(err, ERROR_INVALID, "the port must be from 1 to 65535");
    int socket = loopback_dial((uint16_t)port, err);
    return socket >= 0 && envd_join(exchange, socket, err);
}
