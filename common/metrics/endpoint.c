#include "common/metrics/endpoint.h"

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/config.h"
#include "common/config/paths.h"
#include "common/http/router.h"
#include "common/http/tcp.h"
#include "common/metrics/host.h"
#include "common/metrics/metric.h"

#define OFF "off"
#define TOKEN_FILE "metrics.token"

enum {
    PORT_MAX = UINT16_MAX - METRICS_SOURCE_COUNT + 1,
    TOKEN_MIN = 16,
    CONNECTIONS_MAX = 32,
};

static const char *address;
static char *authorization; /* NULL if none is needed */
static metrics_reader *read_text;

static bool read_port(const char *text, int64_t *port)
{
    return text_to_int(strrchr(text, ':') + 1, 1, PORT_MAX, port);
}

static bool check_listen(const char *text, struct error *err)
{
    int64_t port;
    auto_free char *token = paths_in_home(TOKEN_FILE);
    if (text_equal(text, OFF))
        return true;
    if (!tcp_address_check(text, err))
        return false;
    if (!read_port(text, &port))
        return error_set(err, ERROR_INVALID, "it is the first of %d ports, so at most %d",
                         METRICS_SOURCE_COUNT, PORT_MAX);
    return tcp_is_loopback(text) || file_exists(token) ||
           error_set(err, ERROR_INVALID,
                     "metrics name every team, so beyond loopback they need a token in %s", token);
}

bool metrics_configure(struct error *err)
{
    static const struct config_key key = {"listen", CONFIG_TEXT, 0, OFF, .check = check_listen};
    return config_read("metrics", &key, 1, (void *)&address, err);
}

static bool load_token(struct error *err)
{
    auto_free char *path = paths_in_home(TOKEN_FILE);
    if (tcp_is_loopback(address) && !file_exists(path))
        return true;
    auto_free char *content = file_read(path, KIB, NULL, err);
    if (!content)
        return false;
    const char *token = text_trim(content);
    if (strlen(token) < TOKEN_MIN)
        return error_set(err, ERROR_INVALID, "%s must hold at least %d characters", path,
                         TOKEN_MIN);
    authorization = xasprintf("Bearer %s", token);
    return true;
}

const char *metrics_authorization(void)
{
    return authorization ? authorization : "";
}

void metrics_set_authorization(const char *field)
{
    free(authorization);
    authorization = *field ? xstrdup(field) : NULL;
}

char *metrics_text(size_t *size, struct error *err)
{
    auto_free char *text = NULL;
    FILE *out = open_memstream(&text, size);
    if (out)
        metrics_write(out);
    if (out && fclose(out) == 0)
        return take_pointer(&text);
    error_format_errno(err, "write the metrics");
    return NULL;
}

static bool scrape(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    const char *given = http_header(exchange, "Authorization");
    if (authorization && !(given && text_equal_secret(given, authorization)))
        return error_set(err, ERROR_UNAUTHENTICATED,
                         "give the content of " TOKEN_FILE " as a bearer token");
    size_t size;
    auto_free char *text = read_text(&size, err);
    return text && http_reply(exchange, 200, "text/plain; version=0.0.4", text, size, err);
}

static bool serve(struct http_exchange *exchange, void *context, struct error *err)
{
    static const struct http_route route = {"GET", "/metrics", scrape};
    return http_dispatch(exchange, &route, 1, context, err);
}

void metrics_serve(int listener, metrics_reader *reader)
{
    read_text = reader;
    const struct http_limits limits = {.connections = CONNECTIONS_MAX};
    http_server_accept(http_server_new(serve, NULL, &limits), listener);
}

char *metrics_address(enum metrics_source source)
{
    int64_t port;
    if (text_equal(address, OFF) || !read_port(address, &port))
        return NULL;
    return xasprintf("%.*s:%d", (int)(strrchr(address, ':') - address), address,
                     (int)port + (int)source);
}

bool metrics_prepare(enum metrics_source source, struct error *err)
{
    host_watch_process();
    if (source == METRICS_API || source == METRICS_PROXY)
        host_watch_certificate();
    else
        host_watch_disk(source == METRICS_SCHEDULER ? "scheduler"
                        : source == METRICS_NODELET ? "node"
                                                    : "vswitch");
    return load_token(err);
}

bool metrics_start(enum metrics_source source, struct error *err)
{
    auto_free char *own = metrics_address(source);
    if (!own)
        return true;
    int listener = metrics_prepare(source, err) ? tcp_listen(own, err) : -1;
    if (listener < 0)
        return error_prefix(err, "serve metrics");
    metrics_serve(listener, metrics_text);
    return true;
}
