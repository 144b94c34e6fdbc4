#include "nodelet/config/capacity.h"

#include <inttypes.h>

#include "common/base/file.h"
#include "nodelet/config/settings.h"
#include "nodelet/machine/hierarchy.h"

enum {
    HOST_RESERVE_MB = 64,
    HOST_RESERVE_PERCENT = 2,
    MEMINFO_MAX = 16 << 10,
};

static struct {
    int64_t sandboxes, cpus, memory;
} promised;

static void add(const struct machine_resources *resources, int64_t sign)
{
    promised.sandboxes += sign;
    promised.cpus += sign * resources->cpus;
    promised.memory += sign * (int64_t)(resources->memory_mb * MIB);
}

bool capacity_check_host(struct error *err)
{
    auto_free char *text = file_read("/proc/meminfo", MEMINFO_MAX, NULL, err);
    if (!text)
        return false;
    uint64_t total_mb = hierarchy_read_counter(text, "MemTotal:") / KIB;
    uint64_t available_mb = hierarchy_read_counter(text, "MemAvailable:") / KIB;
    if (available_mb < HOST_RESERVE_MB + total_mb * HOST_RESERVE_PERCENT / 100)
        return error_set(err, ERROR_UNAVAILABLE,
                         "the node is full: its host has %" PRIu64 " MiB of memory left",
                         available_mb);
    return true;
}

bool capacity_reserve(const struct machine_resources *resources, struct error *err)
{
    const struct node_settings *limits = settings();
    const char *spent = NULL;
    if (promised.sandboxes >= limits->max_sandboxes)
        spent = "max_sandboxes";
    else if (promised.cpus + resources->cpus > limits->cpus)
        spent = "cpus";
    else if (promised.memory + (int64_t)(resources->memory_mb * MIB) > limits->memory)
        spent = "memory";
    if (spent)
        return error_set(err, ERROR_UNAVAILABLE, "the node is full: it is at its limit on %s",
                         spent);
    if (!capacity_check_host(err))
        return false;
    add(resources, 1);
    return true;
}

void capacity_assume(const struct machine_resources *resources)
{
    add(resources, 1);
}

void capacity_release(const struct machine_resources *resources)
{
    add(resources, -1);
}
