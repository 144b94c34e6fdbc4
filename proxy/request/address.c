#include "proxy/request/address.h"

#include "common/base/text.h"
#include "common/channel/channel.h"

#define DIGITS "0123456789"
#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyz" DIGITS
#define PATH_PREFIX "/sandbox/"

struct span {
    const char *text;
    size_t length;
};

static bool fill(struct address *address, struct span id, struct span port, struct error *err)
{
    if (id.length == 0 || id.length > ADDRESS_ID_MAX || strspn(id.text, ID_CHARACTERS) < id.length)
        return error_set(err, ERROR_INVALID, "'%.*s' is not a sandbox id", (int)id.length, id.text);
    char digits[8] = "";
    int64_t number;
    memcpy(digits, port.text, MIN(port.length, sizeof(digits) - 1));
    if (strspn(digits, DIGITS) < port.length || !text_to_int(digits, 1, UINT16_MAX, &number))
        return error_set(err, ERROR_INVALID, "'%.*s' is not a port from 1 to 65535",
                         (int)port.length, port.text);
    memcpy(address->sandbox_id, id.text, id.length);
    address->port = (uint16_t)number;
    return true;
}

/* A first label of digits, one '-' and an id. "10-0-0-1.example.org" is the proxy's own name. */
static bool split_host(const char *host, struct span *id, struct span *port)
{
    *port = (struct span){host, strspn(host, DIGITS)};
    if (port->length == 0 || host[port->length] != '-')
        return false;
    id->text = host + port->length + 1;
    id->length = strspn(id->text, ID_CHARACTERS);
    return id->length > 0 && id->text[id->length] == '.';
}

/* After Sandbox.connect, older SDKs send nothing but the access token, which is "ID_SECRET". */
static void read_token(const struct http_request *request, struct address *address)
{
    const char *token = http_headers_get(&request->headers, "X-Access-Token");
    size_t length = token ? strspn(token, ID_CHARACTERS) : 0;
    if (token && length <= ADDRESS_ID_MAX && token[length] == '_')
        memcpy(address->sandbox_id, token, length);
}

bool address_of_request(const struct http_request *request, struct address *address,
                        struct error *err)
{
    *address = (struct address){.port = CHANNEL_ENVD_PORT};
    struct span id, port;
    if (split_host(request->host, &id, &port))
        return fill(address, id, port, err);

    id.text = http_headers_get(&request->headers, "E2b-Sandbox-Id");
    port.text = http_headers_get(&request->headers, "E2b-Sandbox-Port");
    if (id.text && port.text)
        return fill(address, (struct span){id.text, strlen(id.text)},
                    (struct span){port.text, strlen(port.text)}, err);
    if (id.text || port.text)
        return error_set(err, ERROR_INVALID, "the header %s is missing",
                         id.text ? "E2b-Sandbox-Port" : "E2b-Sandbox-Id");

    if (!(id.text = text_after(request->path, PATH_PREFIX))) {
        read_token(request, address);
        return true;
    }
    id.length = strcspn(id.text, "/");
    port.text = id.text + id.length + (id.text[id.length] == '/');
    port.length = strcspn(port.text, "/");
    address->prefix_length = (size_t)(port.text + port.length - request->path);
    return fill(address, id, port, err);
}
