#include "proxy/request/reuse.h"

#include "common/base/alloc.h"
#include "common/base/text.h"

static const char *const telling[] = {
    "Authorization", "Cookie", "Forwarded", "Origin", "X-Api-Key", "X-Forwarded-For", "X-Real-IP",
};

static bool tells_of_sender(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(telling); i++)
        if (strcasecmp(name, telling[i]) == 0)
            return true;
    return false;
}

static bool shows(const struct http_request *request, const char *token)
{
    for (size_t i = 0; i < request->headers.count; i++)
        if (strstr(request->headers.fields[i].value, token))
            return true;
    return strstr(request->target, token);
}

char *reuse_sender(const struct http_request *request, const Cube__Route *route, enum access access)
{
    /* Where the proxy does not ask for the access token, it is for a server that admits the owner
     * alone. The workspaces' gate is one, and passes on unread whatever follows such a request. */
    if (request->upgrade || (access == ACCESS_PUBLIC && shows(request, route->access_token)))
        return NULL;
    char text[REUSE_SENDER_MAX];
    size_t size = 0;
    text[size++] = (char)('0' + access);
    for (size_t i = 0; i < request->headers.count; i++) {
        const struct http_field *field = &request->headers.fields[i];
        if (!tells_of_sender(field->name))
            continue;
        if (!text_format(text + size, sizeof(text) - size, "%s:%s\n", field->name, field->value))
            return NULL;
        size += strlen(text + size);
    }
    return xstrndup(text, size);
}

bool reuse_may_repeat(const struct http_request *request)
{
    return request->length == 0 &&
           (text_equal(request->method, "GET") || text_equal(request->method, "HEAD") ||
            text_equal(request->method, "OPTIONS"));
}
