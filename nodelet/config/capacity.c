#include "nodelet/config/capacity.h"

#include <inttypes.h>
#include <sys/statvfs.h>

#include "common/base/file.h"
#include "common/config/paths.h"
#include "nodelet/config/settings.h"
#include "nodelet/machine/hierarchy.h"

enum {
    HOST_RESERVE_MB = 64,
    HOST_RESERVE_PERCENT = 2,
    DISK_RESERVE_MB = 16,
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

Cube__NodeSupply capacity_host_memory(void)
{
    Cube__NodeSupply memory = CUBE__NODE_SUPPLY__INIT;
    auto_free char *text = file_read("/proc/meminfo", MEMINFO_MAX, NULL, NULL);
    if (!text)
        return memory;
    memory.total_mb = hierarchy_read_counter(text, "MemTotal:") / KIB;
    memory.free_mb = hierarchy_read_counter(text, "MemAvailable:") / KIB;
    memory.exhausted =
        memory.free_mb < HOST_RESERVE_MB + memory.total_mb * HOST_RESERVE_PERCENT / 100;
    return memory;
}

Cube__NodeSupply capacity_host_disk(void)
{
    Cube__NodeSupply disk = CUBE__NODE_SUPPLY__INIT;
    auto_free char *folder = paths_in_home("node");
    struct statvfs found;
    if (statvfs(folder, &found) < 0 || found.f_blocks == 0)
        return disk;
    disk.total_mb = found.f_blocks * found.f_frsize / MIB;
    disk.free_mb = found.f_bavail * found.f_frsize / MIB;
    disk.exhausted = disk.free_mb < DISK_RESERVE_MB;
    return disk;
}

uint64_t capacity_disk_mb(void)
{
    if (settings()->disk)
        return MAX(1, (uint64_t)settings()->disk / MIB);
    return capacity_host_disk().total_mb * (uint64_t)settings()->disk_overcommit;
}

bool capacity_check_host(struct error *err)
{
    Cube__NodeSupply memory = capacity_host_memory();
    return !memory.exhausted ||
           error_set(err, ERROR_UNAVAILABLE,
                     "the node is full: its host has %" PRIu64 " MiB of memory left",
                     memory.free_mb);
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
