#include "api-gw/dashboard/port_url.h"

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

#define LABEL "{port}-{id}"
#define PATH "/sandbox/{id}/{port}"
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-.:"

bool port_url_check(const char *url, struct error *err)
{
    const char *host = text_after(url, "https://");
    if (!host)
        host = text_after(url, "http://");
    const char *domain = host ? text_after(host, LABEL ".") : NULL;
    const char *name = domain ? domain : host;
    size_t length = name ? strspn(name, HOST_CHARACTERS) : 0;
    return !*url || (length > 0 && text_equal(name + length, domain ? "" : PATH)) ||
           error_set(err, ERROR_INVALID,
                     "it must be like https://" LABEL ".example.com or http://HOST:PORT" PATH);
}

char *port_url_default(const char *domain, const char *proxy_listen, bool secure)
{
    auto_free char *host = xstrndup(domain, strcspn(domain, ":"));
    const char *plain_port = strrchr(proxy_listen, ':');
    int64_t number;
    if (!secure && text_ends_with(host, ".localhost") && plain_port &&
        text_to_int(plain_port + 1, 1, UINT16_MAX, &number))
        return xasprintf("http://" LABEL ".%s:%d", host, (int)number);
    return xasprintf("https://" LABEL ".%s", domain);
}

char *port_url_source(const char *url)
{
    const char *label = strstr(url, LABEL);
    return label ? xasprintf("%.*s*%s", (int)(label - url), url, label + strlen(LABEL))
                 : xstrndup(url, strlen(url) - strlen(PATH));
}
