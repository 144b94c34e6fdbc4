#include "cubectl/sandbox/dial.h"

#include <curl/curl.h>
#include <fcntl.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/tls/session.h"

enum {
    TIMEOUT_MS = 10000,
    HOST_SIZE = 256
};

struct dial {
    char host[HOST_SIZE], port[8], scheme[8];
    int fd;
};

static bool take_part(CURLU *url, CURLUPart part, char *out, size_t size)
{
    char *text = NULL;
    bool found = !curl_url_get(url, part, &text, CURLU_DEFAULT_PORT) && text_copy(out, size, text);
    curl_free(text);
    return found;
}

static bool parse(const char *text, struct dial *dial, struct error *err)
{
    CURLU *url = curl_url();
    bool parsed = !curl_url_set(url, CURLUPART_URL, text, CURLU_GUESS_SCHEME) &&
                  take_part(url, CURLUPART_SCHEME, dial->scheme, sizeof(dial->scheme)) &&
                  take_part(url, CURLUPART_HOST, dial->host, sizeof(dial->host)) &&
                  take_part(url, CURLUPART_PORT, dial->port, sizeof(dial->port));
    curl_url_cleanup(url);
    return (parsed && (text_equal(dial->scheme, "http") || text_equal(dial->scheme, "https"))) ||
           error_set(err, ERROR_INVALID, "'%s' is not an HTTP URL", text);
}

/* libcurl is told of plain HTTP, so that it stops short of TLS: its own cannot end one direction
 * of a stream. It would then choose http_proxy. */
static const char *secure_proxy(void)
{
    static const char *const names[] = {"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (!text_empty(getenv(names[i])))
            return getenv(names[i]);
    return "";
}

static bool connect_socket(void *argument, struct error *err)
{
    struct dial *dial = argument;
    char cause[CURL_ERROR_SIZE] = "cannot start libcurl";
    auto_free char *url = xasprintf("http://%s:%s", dial->host, dial->port);
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTPPROXYTUNNEL, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)(TIMEOUT_MS * time_scale()));
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);
    if (text_equal(dial->scheme, "https"))
        curl_easy_setopt(curl, CURLOPT_PROXY, secure_proxy());
    if (text_after(dial->host, "127."))
        curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    curl_socket_t socket;
    bool connected =
        !curl_easy_perform(curl) && !curl_easy_getinfo(curl, CURLINFO_ACTIVESOCKET, &socket);
    if (!connected)
        error_format(err, ERROR_UNAVAILABLE, "%s", cause);
    else if ((dial->fd = fcntl(socket, F_DUPFD_CLOEXEC, 3)) < 0)
        error_format_errno(err, "connect to %s", dial->host);
    curl_easy_cleanup(curl);
    return dial->fd >= 0;
}

struct transport *dial_url(const char *url, const char *authority, struct error *err)
{
    static SSL_CTX *tls;
    struct dial dial = {.fd = -1};
    if (!parse(url, &dial, err) || !task_offload(connect_socket, &dial, err))
        return NULL;
    auto_transport struct transport *transport = transport_new(dial.fd);
    if (text_equal(dial.scheme, "http"))
        return take_pointer(&transport);
    char *name = dial.host + (dial.host[0] == '[');
    name[strcspn(name, "]")] = '\0';
    if (!tls && !(tls = tls_client_context(*authority ? authority : NULL, err)))
        return NULL;
    if (tls_connect(transport, tls, name, TIMEOUT_MS * time_scale(), err))
        return take_pointer(&transport);
    error_format_prefix(err, "connect to %s", url);
    return NULL;
}
