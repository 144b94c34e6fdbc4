#include "scheduler/sandbox/usage.h"

#include "common/base/alloc.h"
#include "common/base/table.h"

/* What is set aside for a sandbox that leaves its size to the node, until the node has answered. */
enum {
    ASSUMED_CPUS = 2,
    ASSUMED_MEMORY_MIB = 512,
    ASSUMED_DISK_MIB = 4096,
};

static struct table teams, nodes;

struct usage usage_of_spec(const Cube__SandboxSpec *spec)
{
    return (struct usage){
        .sandboxes = 1,
        .cpus = spec->cpus ? spec->cpus : ASSUMED_CPUS,
        .memory_mib = spec->memory_mib ? spec->memory_mib : ASSUMED_MEMORY_MIB,
        .disk_mib = spec->disk_mib ? spec->disk_mib : ASSUMED_DISK_MIB,
    };
}

static struct usage total(const struct table *totals, const char *name)
{
    const struct usage *usage = table_get(totals, name);
    return usage ? *usage : (struct usage){0};
}

struct usage usage_of_team(const char *team)
{
    return total(&teams, team);
}

struct usage usage_of_node(const char *node)
{
    return total(&nodes, node);
}

static void change_total(struct table *totals, const char *name, const struct usage *before,
                         const struct usage *after)
{
    struct usage *usage = table_get(totals, name);
    if (!usage) {
        usage = xnew(struct usage);
        table_put(totals, name, usage);
    }
    usage->sandboxes += after->sandboxes - before->sandboxes;
    usage->cpus += after->cpus - before->cpus;
    usage->memory_mib += after->memory_mib - before->memory_mib;
    usage->paused += after->paused - before->paused;
    usage->paused_bytes += after->paused_bytes - before->paused_bytes;
    usage->disk_mib += after->disk_mib - before->disk_mib;
    usage->starting += after->starting - before->starting;
}

void usage_change(const char *team, const char *node, const struct usage *before,
                  const struct usage *after)
{
    change_total(&teams, team, before, after);
    change_total(&nodes, node, before, after);
}

Cube__Usage usage_message(struct usage usage)
{
    Cube__Usage message = CUBE__USAGE__INIT;
    message.sandboxes = usage.sandboxes;
    message.cpus = usage.cpus;
    message.memory_mib = usage.memory_mib;
    message.paused = usage.paused;
    message.disk_mib = usage.disk_mib;
    return message;
}
