#include "proxy/request/access.h"

#include "common/base/text.h"
#include "common/channel/channel.h"
#include "common/channel/signature.h"

enum {
    INTERPRETER_PORT = 49999
};

static bool check_token(const struct http_request *request, const char *header, const char *token,
                        enum error_code code, struct error *err)
{
    const char *given = http_headers_get(&request->headers, header);
    if (text_empty(given))
        return error_set(err, code, "this port needs the sandbox's token: %s is missing", header);
    return text_equal_secret(given, token) ||
           error_set(err, code, "the token in %s is invalid for this sandbox", header);
}

static bool signature_holds(const Cube__FileSignature *url, const char *token, int64_t now)
{
    int64_t expiration;
    return signature_made_by(url, token) &&
           (!*url->expiration || text_to_int(url->expiration, now, INT64_MAX, &expiration));
}

enum access access_decide(const Cube__Route *route, uint16_t port,
                          const struct http_request *request, const char *path,
                          const Cube__FileSignature *url, int64_t now, struct error *err)
{
    bool envd = port == CHANNEL_ENVD_PORT;
    if (!envd && *route->traffic_token &&
        !check_token(request, ACCESS_TRAFFIC_HEADER, route->traffic_token, ERROR_FORBIDDEN, err))
        return ACCESS_REFUSED;
    /* The SDKs send the interpreter their token to run code, but not to manage its contexts. */
    bool contexts = text_equal(path, "/contexts") || text_after(path, "/contexts/");
    if (!envd && (port != INTERPRETER_PORT || contexts))
        return ACCESS_PUBLIC;
    if (check_token(request, "X-Access-Token", route->access_token, ERROR_UNAUTHENTICATED, err) ||
        (envd && url && signature_holds(url, route->access_token, now)))
        return ACCESS_OWNER;
    bool open_to_all = text_equal(request->method, "OPTIONS") ||
                       (text_equal(request->method, "GET") && text_equal(path, "/health"));
    return open_to_all || (envd && text_equal(path, "/files")) ? ACCESS_UNPROVEN : ACCESS_REFUSED;
}
