#include "common/cluster/settings.h"

#include <arpa/inet.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/config/config.h"
#include "common/config/paths.h"

#define RECORD "cluster/machine.json"

enum {
    RECORD_VERSION = 1,
    YEAR_SECONDS = 365 * 86400
};

static struct cluster_settings current = {.name = "", .scheduler = "", .address = "", .bind = ""};
static json_t *record;

static bool is_ip(const char *host)
{
    struct in6_addr parsed;
    return inet_pton(AF_INET, host, &parsed) == 1 || inet_pton(AF_INET6, host, &parsed) == 1;
}

static bool check_address(const char *value, struct error *err)
{
    return !*value || peer_host_check(value, err);
}

static bool check_bind(const char *value, struct error *err)
{
    return !*value || is_ip(value) || error_set(err, ERROR_INVALID, "it must be an IP address");
}

static bool check_scheduler(const char *value, struct error *err)
{
    return !*value || peer_address_check(value, err);
}

#define FIELD(name) offsetof(struct cluster_settings, name)

static const struct config_key keys[] = {
    {"address", CONFIG_TEXT, FIELD(address), "", .check = check_address},
    {"bind", CONFIG_TEXT, FIELD(bind), "", .check = check_bind},
    {"scheduler", CONFIG_TEXT, FIELD(scheduler), "", .check = check_scheduler},
    {"port", CONFIG_INT, FIELD(port), "8474", .min = 1, .max = UINT16_MAX},
    {"node_port", CONFIG_INT, FIELD(node_port), "8475", .min = 1, .max = UINT16_MAX},
    {"certificate_seconds", CONFIG_INT, FIELD(certificate_seconds), "2592000", .min = 10,
     .max = YEAR_SECONDS},
    {"silent_seconds", CONFIG_INT, FIELD(silent_seconds), "30", .min = 3, .max = 3600},
    {"lost_seconds", CONFIG_INT, FIELD(lost_seconds), "300", .min = 3, .max = YEAR_SECONDS},
};

/* An empty object if there is no file, and NULL if it cannot be used. */
static json_t *load_record(struct error *err)
{
    auto_free char *path = paths_in_home(RECORD);
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return json_object();
    json_error_t problem;
    auto_json json_t *loaded = json_load_file(path, 0, &problem);
    if (!loaded)
        error_format(err, ERROR_CORRUPT, "read %s: %s", path, problem.text);
    else if (json_integer_value(json_object_get(loaded, "version")) != RECORD_VERSION)
        error_format(err, ERROR_CORRUPT, "%s is of a version that this program cannot read", path);
    else
        return take_pointer(&loaded);
    return NULL;
}

bool cluster_settings_load(struct error *err)
{
    json_t *loaded = load_record(err);
    if (!loaded)
        return false;
    json_decref(record);
    record = loaded;
    current.name = json_get_text(record, "name");
    if (!config_read("cluster", keys, ARRAY_SIZE(keys), &current, err))
        return false;
    /* The control machine may be given the same file as the others. */
    if (!*current.scheduler || !*current.name)
        current.scheduler = json_get_text(record, "scheduler");
    if (!*current.address)
        current.address = json_get_text(record, "address");
    if (!*current.bind)
        current.bind = is_ip(current.address) ? current.address : "0.0.0.0";
    return true;
}

const struct cluster_settings *cluster_settings(void)
{
    return &current;
}

bool cluster_settings_record(const char *name, const char *scheduler, const char *address,
                             struct error *err)
{
    auto_json json_t *next = json_pack("{si ss ss ss}", "version", RECORD_VERSION, "name", name,
                                       "scheduler", scheduler, "address", address);
    auto_free char *text = json_dumps(next, JSON_INDENT(2));
    auto_free char *folder = paths_in_home("cluster");
    auto_free char *path = paths_in_home(RECORD);
    return folder_make(folder, 0755, err) && file_replace(path, text, strlen(text), 0644, err);
}

bool cluster_is_joined(void)
{
    auto_json json_t *loaded = record ? json_incref(record) : load_record(NULL);
    return *json_get_text(loaded, "name");
}

bool cluster_runs(const char *program)
{
    static const struct {
        const char *program;
        enum peer_role role;
    } daemons[] = {
        {"cube-vswitch", PEER_NODE},
        {"cube-nodelet", PEER_NODE},
        {"cube-proxy", PEER_PROXY},
        {"cube-api", PEER_GATEWAY},
    };
    if (!cluster_is_joined())
        return true;
    for (size_t i = 0; i < ARRAY_SIZE(daemons); i++) {
        if (text_equal(daemons[i].program, program)) {
            auto_free char *path = cluster_role_path(daemons[i].role, "identity.pem");
            return file_exists(path);
        }
    }
    return false;
}

char *cluster_role_path(enum peer_role role, const char *file)
{
    return paths_in_home("cluster/%s/%s", peer_role_name(role), file);
}
