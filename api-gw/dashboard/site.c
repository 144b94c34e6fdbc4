#include "api-gw/dashboard/site.h"

#include "api-gw/dashboard/port_url.h"
#include "api-gw/frame/gateway.h"
#include "common/base/alloc.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/config/config.h"
#include "common/tls/digest.h"

#define ROOT "/dashboard"

/* No script but ours, no markup from a string, and no way out but to the API and the sandboxes. */
#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "              \
    "connect-src 'self' %s; frame-src %s; base-uri 'none'; form-action 'none'; "                   \
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

/* A JSON object of each file's text, by its name. */
static const unsigned char bundle[] = {
#include "api-gw/dashboard.json.inc"
};

static const struct {
    const char *suffix, *type;
} types[] = {
    {".html", "text/html; charset=utf-8"},
    {".js", "text/javascript; charset=utf-8"},
    {".css", "text/css; charset=utf-8"},
    {".svg", "image/svg+xml"},
};

static struct settings {
    bool enabled;
    const char *port_url;
} settings;

bool dashboard_configure(struct error *err)
{
    static const struct config_key keys[] = {
        {"enabled", CONFIG_BOOL, offsetof(struct settings, enabled), .fallback = "true"},
        {"port_url", CONFIG_TEXT, offsetof(struct settings, port_url), "", .check = port_url_check},
    };
    return config_read("dashboard", keys, ARRAY_SIZE(keys), &settings, err);
}

bool dashboard_takes(const struct http_request *request)
{
    return settings.enabled &&
           (text_equal(request->method, "GET") || text_equal(request->method, "HEAD")) &&
           (text_equal(request->path, "/") || text_equal(request->path, ROOT) ||
            text_after(request->path, ROOT "/"));
}

static const char *find_file(const char *name)
{
    static json_t *files;
    if (!files)
        files = json_loadb((const char *)bundle, sizeof(bundle), 0, NULL);
    return json_string_value(json_object_get(files, name));
}

static char *find_port_url(const struct http_request *request)
{
    const char *listen = config_peek("proxy", "listen");
    return *settings.port_url
               ? xstrdup(settings.port_url)
               : port_url_default(gateway_domain(), listen ? listen : "127.0.0.1:8471",
                                  request->secure);
}

static void set_guards(struct http_exchange *exchange, const char *port_url)
{
    auto_free char *source = port_url_source(port_url);
    auto_free char *policy = xasprintf(POLICY, source, source);
    http_set_header(exchange, "Content-Security-Policy", policy);
    http_set_header(exchange, "Cross-Origin-Opener-Policy", "same-origin");
    http_set_header(exchange, "Cross-Origin-Resource-Policy", "same-origin");
    http_set_header(exchange, "Referrer-Policy", "no-referrer");
    http_set_header(exchange, "X-Content-Type-Options", "nosniff");
    http_set_header(exchange, "Cache-Control", "no-cache");
}

static bool send_file(struct http_exchange *exchange, const char *name, struct error *err)
{
    static char version[DIGEST_TEXT_SIZE];
    const char *text = find_file(name), *type = "text/plain; charset=utf-8";
    if (!text)
        return error_set(err, ERROR_NOT_FOUND, "the dashboard has no file %.200s", name);
    for (size_t i = 0; i < ARRAY_SIZE(types); i++)
        if (text_ends_with(name, types[i].suffix))
            type = types[i].type;
    if (!*version)
        digest_text(version, bundle, sizeof(bundle));
    auto_free char *tag = xasprintf("\"%.20s\"", version);
    const char *held = http_header(exchange, "If-None-Match");
    /* The page is always sent, since its policy follows the settings. */
    if (!text_ends_with(name, ".html"))
        http_set_header(exchange, "ETag", tag);
    return held && strstr(held, tag) ? http_reply(exchange, 304, NULL, NULL, 0, err)
                                     : http_reply(exchange, 200, type, text, strlen(text), err);
}

bool dashboard_serve(struct http_exchange *exchange, struct error *err)
{
    const char *name = text_after(http_request(exchange)->path, ROOT "/");
    auto_free char *port_url = find_port_url(http_request(exchange));
    set_guards(exchange, port_url);
    if (!name) {
        http_set_header(exchange, "Location", ROOT "/");
        return http_reply(exchange, 302, NULL, NULL, 0, err);
    }
    if (!text_equal(name, "settings.json"))
        return send_file(exchange, *name ? name : "index.html", err);
    auto_json json_t *body = json_pack("{ss sb}", "portURL", port_url, "hasTerminal",
                                       find_file("xterm/xterm.js") != NULL);
    return http_reply_json(exchange, 200, body, err);
}
