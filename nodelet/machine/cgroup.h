/* A machine's control group, on cgroup v2 or on the v1 controllers. It holds every process of the
 * machine, so it is also how they are all found and ended. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

struct cgroup;

/* Zero is no limit. */
struct cgroup_limits {
    uint32_t cpus;
    uint64_t memory;
    uint32_t processes;
};

/* Finds the controllers and makes this home's parent group. Fails if one is missing. */
bool cgroup_setup(struct error *err);
/* The same inside a group that has been handed to this user. If neither has been called, machines
 * have no groups: making, entering and removing one do nothing. */
bool cgroup_setup_delegated(struct error *err);
/* Ends and removes every group of this home that `keep` (which may be NULL) does not want. Waits.
 */
bool cgroup_sweep(bool (*keep)(const char *name), struct error *err);
/* Ends and removes every group of this home, and the parent. Waits. */
bool cgroup_teardown(struct error *err);

/* A handle to the group of that name, whether or not it exists. */
struct cgroup *cgroup_open(const char *name);
bool cgroup_create(struct cgroup *group, const struct cgroup_limits *limits, struct error *err);
/* Moves a process in. Memory that it already has stays charged where it was. Waits. */
bool cgroup_enter(struct cgroup *group, pid_t pid, struct error *err);

enum {
    CGROUP_DOORS_MAX = 5
};

/* Opens the files to each of which a single-threaded process writes "0" to move itself in, which is
 * much cheaper than being moved. The caller closes them, on failure too. */
bool cgroup_open_doors(const struct cgroup *group, int doors[CGROUP_DOORS_MAX], size_t *count,
                       struct error *err);

/* For that process: goes through, and closes, the doors that it has from descriptor `first` on. */
bool cgroup_pass_doors(int first, struct error *err);

/* Stops or continues every process, unseen by them. Waits until it is so. */
bool cgroup_freeze(struct cgroup *group, bool frozen, struct error *err);
/* The folder in which that is asked for, on the heap. */
char *cgroup_freezer_path(const struct cgroup *group);
/* Kills every process, waits for them, and removes the group. */
bool cgroup_remove(struct cgroup *group, struct error *err);
void cgroup_close(struct cgroup *group);

struct cgroup_usage {
    uint64_t cpu_ns;
    uint64_t memory, cache; /* bytes; the first includes the second */
    uint64_t dirty;         /* bytes of the cache that are not on disk yet */
    uint64_t oom_kills;
};

bool cgroup_measure(const struct cgroup *group, struct cgroup_usage *usage, struct error *err);
/* The file that has the line "oom_kill N", for reading; or -1. */
int cgroup_open_oom_count(const struct cgroup *group);
/* Only the CPU time, which is much cheaper to read. */
bool cgroup_measure_cpu(const struct cgroup *group, uint64_t *cpu_ns, struct error *err);
