#include "api-gw/sandbox/create.h"

#include <ctype.h>

#include "api-gw/frame/field.h"
#include "api-gw/network/policy.h"
#include "api-gw/sandbox/view.h"
#include "api-gw/volume/mounts.h"
#include "common/base/alloc.h"
#include "common/base/cpu.h"
#include "common/base/isolation.h"
#include "common/base/random.h"
#include "common/base/text.h"

enum {
    METADATA_ITEMS_MAX = 256,
    METADATA_BYTES_MAX = 64 << 10,
    ENV_ITEMS_MAX = 1024,
    /* The kernel's limit on one string of a new program's environment. */
    ENV_BYTES_MAX = 128 << 10,
    NODE_LABELS_MAX = 16,
    CPU_FEATURES_MAX = 64,
    HTTPS_PORTS_MAX = 64,
    ENVD_PORT = 49983,
};

static const struct field sandbox_fields[] = {
    {"templateID", FIELD_TEXT, 1, 400, .required = true},
    {"timeout", FIELD_INT, 0, SANDBOX_TIMEOUT_MAX, false},
    {"cpuCount", FIELD_INT, 1, 256, false},
    {"memoryMB", FIELD_INT, 64, 1 << 20, false},
    {"backend", FIELD_TEXT, 0, 32, false},
    {"nodeLabels", FIELD_TEXT_MAP, .max = NODE_LABELS_MAX},
    {"cpuFeatures", FIELD_TEXT_LIST, .max = CPU_FEATURES_MAX},
    {"metadata", FIELD_TEXT_MAP, .max = METADATA_ITEMS_MAX},
    {"envVars", FIELD_TEXT_MAP, .max = ENV_ITEMS_MAX},
    {"autoPause", .type = FIELD_BOOL},
    {"autoPauseMemory", .type = FIELD_BOOL},
    {"autoResume", .type = FIELD_OBJECT},
    {"pausedRetentionSeconds", FIELD_INT, 1, SANDBOX_RETENTION_MAX, false},
    {"network", .type = FIELD_OBJECT},
    {"allow_internet_access", .type = FIELD_BOOL},
    {"volumeMounts", FIELD_ARRAY, .max = VOLUME_MOUNTS_MAX},
    /* Every sandbox has a token. */
    {"secure", .type = FIELD_BOOL},
    /* The SDK starts the MCP gateway itself, with a command. */
    {"mcp", .type = FIELD_OBJECT},
    {"iam", .type = FIELD_REFUSED},
};

static const struct field auto_resume_fields[] = {
    {"enabled", FIELD_BOOL, .required = true},
};

static const struct field ingress_fields[] = {
    {"allowPublicTraffic", .type = FIELD_BOOL},
    {"exposeLocalhostPorts", .type = FIELD_BOOL},
    {"maskRequestHost", FIELD_TEXT, 0, 255, false},
    {"httpsPorts", FIELD_ARRAY, .max = HTTPS_PORTS_MAX},
};

static bool read_cpu_features(const json_t *names, uint64_t *features, struct error *err)
{
    size_t index;
    const json_t *name;
    json_array_foreach (names, index, name) {
        uint64_t feature = cpu_feature_named(json_string_value(name));
        if (!feature)
            return error_set(err, ERROR_INVALID,
                             "cpuFeatures: \"%.64s\" is not one that nodes report",
                             json_string_value(name));
        *features |= feature;
    }
    return true;
}

static bool check_bytes(const char *name, Cube__Pair *const *pairs, size_t count, size_t max,
                        struct error *err)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += strlen(pairs[i]->key) + strlen(pairs[i]->value) + 2;
    return bytes <= max || error_set(err, ERROR_INVALID, "%s has %zu bytes, over the limit of %zu",
                                     name, bytes, max);
}

static bool check_env(const Cube__SandboxSpec *spec, struct error *err)
{
    for (size_t i = 0; i < spec->n_env; i++) {
        if (!*spec->env[i]->key || strchr(spec->env[i]->key, '='))
            return error_set(err, ERROR_INVALID, "envVars: \"%.64s\" cannot be a variable's name",
                             spec->env[i]->key);
    }
    return check_bytes("envVars", spec->env, spec->n_env, ENV_BYTES_MAX, err);
}

static bool read_lifecycle(const json_t *body, Cube__Lifecycle *lifecycle, struct error *err)
{
    json_t *resume = json_object_get(body, "autoResume");
    if (resume && !fields_check(resume, "autoResume", auto_resume_fields,
                                ARRAY_SIZE(auto_resume_fields), err))
        return false;
    lifecycle->auto_pause = field_bool(body, "autoPause", false);
    lifecycle->files_only = !field_bool(body, "autoPauseMemory", true);
    lifecycle->auto_resume = field_bool(resume, "enabled", false);
    lifecycle->paused_retention_ms = field_int(body, "pausedRetentionSeconds", 0) * 1000;
    if (lifecycle->files_only && !lifecycle->auto_pause)
        return error_set(err, ERROR_INVALID, "autoPauseMemory: false needs autoPause");
    if (lifecycle->files_only && lifecycle->auto_resume)
        return error_set(err, ERROR_INVALID,
                         "autoResume cannot be combined with autoPauseMemory: false");
    return true;
}

static bool is_host_mask(const char *mask)
{
    while (*mask) {
        const char *rest = text_after(mask, "${PORT}");
        if (!rest && !isalnum((unsigned char)*mask) && !strchr("-._:[]", *mask))
            return false;
        mask = rest ? rest : mask + 1;
    }
    return true;
}

/* Moves the fields about incoming traffic out of `network` and into `own`. */
static bool read_ingress(json_t *network, json_t *own, Cube__Ingress *ingress, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(ingress_fields); i++) {
        json_object_set(own, ingress_fields[i].name,
                        json_object_get(network, ingress_fields[i].name));
        json_object_del(network, ingress_fields[i].name);
    }
    if (!fields_check(own, "network", ingress_fields, ARRAY_SIZE(ingress_fields), err))
        return false;
    if (!field_bool(own, "exposeLocalhostPorts", true))
        return error_set(err, ERROR_INVALID,
                         "network.exposeLocalhostPorts: false is not supported by this server");
    ingress->private_traffic = !field_bool(own, "allowPublicTraffic", true);
    ingress->mask_host = (char *)json_get_text(own, "maskRequestHost");
    if (!is_host_mask(ingress->mask_host))
        return error_set(err, ERROR_INVALID,
                         "network.maskRequestHost must be a host name, with a port or not");
    size_t index;
    json_t *item;
    json_array_foreach (json_object_get(own, "httpsPorts"), index, item) {
        json_int_t port = json_integer_value(item);
        if (port < 1 || port > UINT16_MAX || port == ENVD_PORT)
            return error_set(err, ERROR_INVALID,
                             "network.httpsPorts takes ports from 1 to 65535, other than %d",
                             ENVD_PORT);
        ingress->https_ports[ingress->n_https_ports++] = (uint32_t)port;
    }
    return true;
}

Cube__Sandbox *create_parse(json_t *body, const char *team, int64_t default_timeout,
                            struct error *err)
{
    if (!fields_check(body, "", sandbox_fields, ARRAY_SIZE(sandbox_fields), err))
        return NULL;

    uint32_t https_ports[HTTPS_PORTS_MAX];
    Cube__Ingress ingress = CUBE__INGRESS__INIT;
    ingress.https_ports = https_ports;
    Cube__SandboxSpec spec = CUBE__SANDBOX_SPEC__INIT;
    spec.team = (char *)team;
    spec.backend = (char *)json_get_text(body, "backend");
    spec.cpus = (uint32_t)field_int(body, "cpuCount", 0);
    spec.memory_mib = (uint32_t)field_int(body, "memoryMB", 0);
    spec.ingress = &ingress;
    auto_free Cube__Pair **env = spec.env =
        field_to_pairs(json_object_get(body, "envVars"), &spec.n_env);
    auto_free Cube__Pair **labels = spec.node_labels =
        field_to_pairs(json_object_get(body, "nodeLabels"), &spec.n_node_labels);

    Cube__Lifecycle lifecycle = CUBE__LIFECYCLE__INIT;
    Cube__Sandbox sandbox = CUBE__SANDBOX__INIT;
    sandbox.spec = &spec;
    sandbox.lifecycle = &lifecycle;
    sandbox.alias = (char *)json_get_text(body, "templateID");
    sandbox.timeout_ms = field_int(body, "timeout", default_timeout) * 1000;
    auto_free Cube__Pair **metadata = sandbox.metadata =
        field_to_pairs(json_object_get(body, "metadata"), &sandbox.n_metadata);

    json_t *network = json_object_get(body, "network");
    auto_json json_t *ingress_json = json_object();
    struct volume_mounts mounts;
    if (!isolation_check("backend", spec.backend, err) ||
        !read_cpu_features(json_object_get(body, "cpuFeatures"), &spec.cpu_features, err) ||
        !check_env(&spec, err) ||
        !check_bytes("metadata", metadata, sandbox.n_metadata, METADATA_BYTES_MAX, err) ||
        !read_lifecycle(body, &lifecycle, err) ||
        !volume_mounts_parse(json_object_get(body, "volumeMounts"), &mounts, &spec, err) ||
        !read_ingress(network, ingress_json, &ingress, err))
        return NULL;
    auto_message Cube__NetworkPolicy *policy = spec.network =
        network_policy_parse(network, field_bool(body, "allow_internet_access", true), err);
    return policy ? message_copy(&sandbox) : NULL;
}

bool repeat_guard_read(const struct api_request *request, struct repeat_guard *guard,
                       struct error *err)
{
    const char *key = api_header(request, "Idempotency-Key");
    if (!key) {
        /* The gateway's own call is sent again if the scheduler restarts. */
        random_hex(guard->key, 33);
        guard->digest[0] = '\0';
        return true;
    }
    bool printable = *key;
    for (const char *at = key; *at; at++)
        printable &= *at > ' ' && *at <= '~';
    if (!printable || !text_copy(guard->key, sizeof guard->key, key))
        return error_set(err, ERROR_INVALID,
                         "Idempotency-Key must be 1 to %zu ASCII characters, with no spaces",
                         sizeof guard->key - 1);
    auto_free char *body = json_dumps(request->body, JSON_COMPACT | JSON_SORT_KEYS);
    auto_free char *whole = xasprintf("%s %s", http_request(request->http)->path, body);
    digest_text(guard->digest, whole, strlen(whole));
    return true;
}
