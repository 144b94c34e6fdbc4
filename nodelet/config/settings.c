#include "nodelet/config/settings.h"

#include <sys/sysinfo.h>
#include <unistd.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/isolation.h"
#include "common/base/text.h"
#include "common/cluster/settings.h"

enum {
    LABEL_PART_MAX = 63,
    STARTS_PER_CPU = 16,
    NODE_ID_MAX = 63,
};

static struct node_settings current;

static bool check_id(const char *value, struct error *err)
{
    return text_is_name(value, NODE_ID_MAX) ||
           error_set(err, ERROR_INVALID, "must be 1 to %d letters, digits, '-', '_' and '.'",
                     NODE_ID_MAX);
}

static bool check_backend(const char *value, struct error *err)
{
    return text_equal(value, "auto") || isolation_level(value) ||
           error_set(err, ERROR_INVALID, "must be auto, microvm, gvisor or container");
}

static bool check_other_backend(const char *value, struct error *err)
{
    return isolation_check("each", value, err);
}

static bool check_label(const char *value, struct error *err)
{
    auto_free char *key = xstrndup(value, strcspn(value, "="));
    const char *rest = value + strlen(key);
    return (text_is_name(key, LABEL_PART_MAX) && *rest && text_is_name(rest + 1, LABEL_PART_MAX)) ||
           error_set(err, ERROR_INVALID,
                     "a label is KEY=VALUE, each of 1 to %d letters, digits, '-', '_' and '.'",
                     LABEL_PART_MAX);
}

#define FIELD(name) offsetof(struct node_settings, name)

static const struct config_key keys[] = {
    {"id", CONFIG_TEXT, FIELD(id), "local", .check = check_id},
    {"backend", CONFIG_TEXT, FIELD(backend), "auto", .check = check_backend},
    {"other_backends", CONFIG_LIST, FIELD(other_backends), "", .check = check_other_backend},
    {"pool", CONFIG_INT, FIELD(pool), "2", .max = 1000},
    {"cpus", CONFIG_INT, FIELD(cpus), "0", .max = 1 << 20},
    {"memory", CONFIG_SIZE, FIELD(memory), "0", .max = (int64_t)1 << 50},
    {"disk", CONFIG_SIZE, FIELD(disk), "0", .max = (int64_t)1 << 60},
    /* Most sandboxes are idle most of the time, and use a small part of their memory and disk. */
    {"cpu_overcommit", CONFIG_INT, FIELD(cpu_overcommit), "256", .min = 1, .max = 1024},
    {"memory_overcommit", CONFIG_INT, FIELD(memory_overcommit), "8", .min = 1, .max = 1024},
    {"disk_overcommit", CONFIG_INT, FIELD(disk_overcommit), "256", .min = 1, .max = 1024},
    {"max_starting", CONFIG_INT, FIELD(max_starting), "0", .max = 4096},
    {"labels", CONFIG_LIST, FIELD(labels), "", .check = check_label},
    {"max_sandboxes", CONFIG_INT, FIELD(max_sandboxes), "2000", .min = 1, .max = 20000},
    {"criu", CONFIG_BOOL, FIELD(criu), .fallback = "yes"},
    {"reserve_disks", CONFIG_BOOL, FIELD(reserve_disks), .fallback = "no"},
    {"processes", CONFIG_INT, FIELD(processes), "1024", .min = 32, .max = 1 << 22},
    {"overdue_seconds", CONFIG_INT, FIELD(overdue_seconds), "3600", .max = 1 << 30},
};

bool settings_load(struct error *err)
{
    if (!config_read("node", keys, ARRAY_SIZE(keys), &current, err))
        return false;
    if (*cluster_settings()->name)
        current.id = cluster_settings()->name;
    if (current.cpus == 0)
        current.cpus = (int64_t)get_nprocs() * current.cpu_overcommit;
    if (current.memory == 0)
        current.memory = get_phys_pages() * getpagesize() * current.memory_overcommit;
    if (current.max_starting == 0)
        current.max_starting = (int64_t)get_nprocs() * STARTS_PER_CPU;
    return true;
}

const struct node_settings *settings(void)
{
    return &current;
}
