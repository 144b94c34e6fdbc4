#include "cubectl/cluster/local.h"

#include <inttypes.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/cluster/settings.h"
#include "common/config/config.h"
#include "common/config/paths.h"

#define RECORD "run/cluster.json"

enum {
    RECORD_VERSION = 1,
    DEFAULT_PORT = 8470
};

static const struct address {
    const char *section, *key, *host;
    int port_offset;
} addresses[] = {
    {"api", "listen", "127.0.0.1", 0},         {"proxy", "listen", "127.0.0.1", 1},
    {"api", "listen_tls", "127.0.0.1", 2},     {"proxy", "listen_tls", "127.0.0.1", 3},
    {"api", "domain", "cubicle.localhost", 3},
};

static json_t *load_record(void)
{
    auto_free char *path = paths_in_home(RECORD);
    return json_load_file(path, 0, NULL);
}

static void settle(json_t *record, const char *section, const char *key, const char *value,
                   bool chosen)
{
    auto_free char *variable = config_variable(section, key);
    if (chosen || !config_peek(section, key))
        setenv(variable, value, false);
    json_object_set_new(record, variable, json_text(config_peek(section, key)));
}

bool local_settle(int64_t port, const char *backend, struct error *err)
{
    auto_json json_t *earlier = load_record();
    int64_t earlier_port = json_integer_value(json_object_get(earlier, "port"));
    const char *earlier_backend = json_get_text(earlier, "backend");
    if (earlier && port && port != (earlier_port ? earlier_port : DEFAULT_PORT))
        return error_set(err, ERROR_CONFLICT, "it is up on other ports; run cubectl down first");
    if (earlier && backend && !text_equal(backend, json_get_text(earlier, "CUBE_NODE_BACKEND")))
        return error_set(err, ERROR_CONFLICT,
                         "it is up on another backend; run cubectl down first");
    port = port ? port : earlier_port;
    backend = backend ? backend : earlier_backend;

    auto_json json_t *record = json_pack("{si sI so}", "version", RECORD_VERSION, "port",
                                         (json_int_t)port, "backend", json_text(backend));
    for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
        auto_free char *value = xasprintf("%s:%" PRId64, addresses[i].host,
                                          (port ? port : DEFAULT_PORT) + addresses[i].port_offset);
        settle(record, addresses[i].section, addresses[i].key, value, port != 0);
    }
    settle(record, "node", "backend", *backend ? backend : "auto", *backend != '\0');
    auto_free char *path = paths_in_home(RECORD);
    auto_free char *text = json_dumps(record, JSON_INDENT(2));
    return file_replace_volatile(path, text, strlen(text), 0600, err);
}

void local_forget(void)
{
    auto_free char *path = paths_in_home(RECORD);
    unlink(path);
}

char *local_setting(const char *section, const char *key)
{
    auto_json json_t *record = load_record();
    auto_free char *variable = config_variable(section, key);
    const char *value = record ? json_get_text(record, variable) : config_peek(section, key);
    for (size_t i = 0; !value && i < ARRAY_SIZE(addresses); i++)
        if (text_equal(addresses[i].section, section) && text_equal(addresses[i].key, key))
            return xasprintf("%s:%d", addresses[i].host, DEFAULT_PORT + addresses[i].port_offset);
    return xstrdup(value ? value : "");
}

json_t *local_environment(struct error *err)
{
    if (cluster_is_joined()) {
        error_format(err, ERROR_UNAVAILABLE,
                     "the admin key is on the cluster's control machine; run cubectl there, or set "
                     "E2B_API_URL and E2B_API_KEY");
        return NULL;
    }
    auto_free char *key_path = paths_in_home("admin.key");
    auto_free char *key = file_read(key_path, 4096, NULL, err);
    if (!key && errno != ENOENT)
        return NULL;
    auto_json json_t *record = load_record();
    if (!record || !key) {
        error_format(err, ERROR_UNAVAILABLE, "no cluster is up in %s; run cubectl up",
                     paths_home());
        return NULL;
    }
    const char *api = json_get_text(record, "CUBE_API_LISTEN");
    return json_pack("{ss ss+ ss+ ss+ ss ss+ ss+}", "E2B_API_KEY", text_trim(key), "E2B_API_URL",
                     "http://", api, "E2B_VOLUME_API_URL", "http://", api, "E2B_SANDBOX_URL",
                     "http://", json_get_text(record, "CUBE_PROXY_LISTEN"), "E2B_DOMAIN",
                     json_get_text(record, "CUBE_API_DOMAIN"), "NODE_EXTRA_CA_CERTS", paths_home(),
                     "/tls/ca.pem", "SSL_CERT_FILE", paths_home(), "/tls/trusted.pem");
}
