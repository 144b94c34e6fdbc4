#include "nodelet/machine/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/task.h"
#include "nodelet/machine/hierarchy.h"

enum {
    CPU_PERIOD_US = 100000,
    SETTLE_TIMEOUT_MS = 30000,
    TABLE_SIZE_MAX = 4 << 20,
};

enum controller {
    FREEZER, /* first made and last removed, so its folder lists every group */
    MEMORY,
    CPU,
    CPUACCT,
    PIDS,
    CONTROLLER_COUNT
};

static const char *const controller_names[CONTROLLER_COUNT] = {"freezer", "memory", "cpu",
                                                               "cpuacct", "pids"};

/* This home's parent group in each controller. On v2 they are all one. */
static char *parents[CONTROLLER_COUNT];
static bool unified;

struct cgroup {
    char *name;
};

static int hierarchy_count(void)
{
    return !parents[0] ? 0 : unified ? 1 : CONTROLLER_COUNT;
}

/* With no groups it is a path that cannot be opened. */
static char *path_of(const struct cgroup *group, enum controller controller, const char *file)
{
    if (hierarchy_count() == 0)
        return xstrdup("");
    return xasprintf("%s/%s/%s", parents[controller], group->name, file);
}

static char *get(const struct cgroup *group, enum controller controller, const char *file,
                 struct error *err)
{
    auto_free char *path = path_of(group, controller, file);
    return file_read(path, TABLE_SIZE_MAX, NULL, err);
}

static bool set(const struct cgroup *group, enum controller controller, const char *file,
                const char *value, struct error *err)
{
    auto_free char *path = path_of(group, controller, file);
    return file_write_setting(path, value, err);
}

static bool set_number(const struct cgroup *group, enum controller controller, const char *file,
                       uint64_t value, struct error *err)
{
    auto_free char *text = xasprintf("%" PRIu64, value);
    return set(group, controller, file, text, err);
}

static bool has(const struct cgroup *group, enum controller controller, const char *file)
{
    auto_free char *path = path_of(group, controller, file);
    return file_exists(path);
}

static bool make_group(const char *path, struct error *err)
{
    if (mkdir(path, 0755) < 0 && errno != EEXIST)
        return error_from_errno(err, "make the control group %s", path);
    return true;
}

static bool enable_controllers(const char *folder, struct error *err)
{
    auto_free char *path = xasprintf("%s/cgroup.subtree_control", folder);
    return file_write_setting(path, "+cpu +memory +pids", err) ||
           error_prefix(err, "sandboxes need the cpu, memory and pids cgroup controllers");
}

/* A v2 group with processes can have no children with limits, so ours hangs from the root. */
static bool setup_unified(const char *mounts, struct error *err)
{
    auto_free char *root = hierarchy_find_mount(mounts, NULL);
    if (!root)
        return error_set(err, ERROR_UNSUPPORTED, "no cgroup file system is mounted");
    for (int i = 0; i < CONTROLLER_COUNT; i++)
        parents[i] = xasprintf("%s/cubicle-%s", root, paths_home_tag());
    return enable_controllers(root, err) && make_group(parents[0], err) &&
           enable_controllers(parents[0], err);
}

/* On v1 ours is made inside the nodelet's own group, so that limits on that hold for sandboxes too.
 * The next nodelet may start in another group, so a link remembers the place. */
static bool setup_controller(enum controller controller, const char *mounts, const char *groups,
                             struct error *err)
{
    const char *name = controller_names[controller];
    auto_free char *link = paths_in_home("node/cgroups/%s", name);
    parents[controller] = realpath(link, NULL);
    if (parents[controller])
        return true;

    auto_free char *root = hierarchy_find_mount(mounts, name);
    auto_free char *own = hierarchy_find_own_group(groups, name);
    if (!root || !own)
        return error_set(err, ERROR_UNSUPPORTED, "the %s cgroup controller is not mounted", name);
    auto_free char *inside = xasprintf("%s%s", root, own);
    /* In a container, the mount's root may already be our own group. */
    parents[controller] =
        xasprintf("%s/cubicle-%s", file_exists(inside) ? inside : root, paths_home_tag());
    unlink(link);
    if (symlink(parents[controller], link) < 0)
        return error_from_errno(err, "make %s", link);
    return make_group(parents[controller], err);
}

bool cgroup_setup(struct error *err)
{
    auto_free char *mounts = file_read("/proc/self/mounts", TABLE_SIZE_MAX, NULL, err);
    auto_free char *groups = file_read("/proc/self/cgroup", TABLE_SIZE_MAX, NULL, err);
    if (!mounts || !groups)
        return false;
    auto_free char *legacy_memory = hierarchy_find_mount(mounts, "memory");
    unified = !legacy_memory;
    if (unified)
        return setup_unified(mounts, err);

    auto_free char *links = paths_in_home("node/cgroups");
    if (!folder_make(links, 0700, err))
        return false;
    for (int i = 0; i < CONTROLLER_COUNT; i++)
        if (!setup_controller(i, mounts, groups, err))
            return false;
    return true;
}

static bool offers_controllers(const char *folder)
{
    auto_free char *path = xasprintf("%s/cgroup.subtree_control", folder);
    auto_free char *list = file_read(path, TABLE_SIZE_MAX, NULL, NULL);
    return list && strstr(list, "memory") && strstr(list, "pids") &&
           (strstr(list, "cpu ") || strstr(list, "cpu\n"));
}

/* On v1 that is our own group. On v2 a group with processes cannot serve, so it is the nearest
 * above that hands the controllers down. */
static char *find_delegated(const char *controller, const char *mounts, const char *groups,
                            struct error *err)
{
    auto_free char *root = hierarchy_find_mount(mounts, controller);
    auto_free char *own = hierarchy_find_own_group(groups, controller ? controller : "");
    if (!root || !own) {
        error_format(err, ERROR_UNSUPPORTED, "the %s cgroup controller is not mounted",
                     controller ? controller : "memory");
        return NULL;
    }
    auto_free char *folder = xasprintf("%s%s", root, own);
    if (!file_exists(folder))
        folder[strlen(root)] = '\0';
    while (!controller && !offers_controllers(folder) && strlen(folder) > strlen(root))
        *strrchr(folder, '/') = '\0';
    if (access(folder, W_OK) == 0)
        return xasprintf("%s/cubicle-%s", folder, paths_home_tag());
    error_format(err, ERROR_FORBIDDEN, "the control group %s is not yours", folder);
    return NULL;
}

bool cgroup_setup_delegated(struct error *err)
{
    auto_free char *mounts = file_read("/proc/self/mounts", TABLE_SIZE_MAX, NULL, err);
    auto_free char *groups = file_read("/proc/self/cgroup", TABLE_SIZE_MAX, NULL, err);
    auto_free char *legacy_memory = mounts ? hierarchy_find_mount(mounts, "memory") : NULL;
    unified = !legacy_memory;
    bool ready = mounts && groups;
    /* Backwards, since the first parent is what says that there are groups. */
    for (int i = CONTROLLER_COUNT - 1; ready && i >= 0; i--) {
        parents[i] = find_delegated(unified ? NULL : controller_names[i], mounts, groups, err);
        ready = parents[i] && make_group(parents[i], err);
    }
    return ready && (!unified || enable_controllers(parents[0], err));
}

bool cgroup_sweep(bool (*keep)(const char *name), struct error *err)
{
    if (hierarchy_count() == 0)
        return true;
    auto_closedir DIR *dir = opendir(parents[FREEZER]);
    if (!dir)
        return error_from_errno(err, "list %s", parents[FREEZER]);
    bool ok = true;
    for (struct dirent *entry; (entry = readdir(dir));) {
        if (entry->d_type != DT_DIR || entry->d_name[0] == '.' || (keep && keep(entry->d_name)))
            continue;
        ok &= cgroup_remove(&(struct cgroup){.name = entry->d_name}, err);
    }
    return ok;
}

bool cgroup_teardown(struct error *err)
{
    if (!cgroup_sweep(NULL, err))
        return false;
    for (int i = 0; i < hierarchy_count(); i++)
        if (rmdir(parents[i]) < 0 && errno != ENOENT)
            return error_from_errno(err, "remove the control group %s", parents[i]);
    auto_free char *links = paths_in_home("node/cgroups");
    return tree_remove(links, err);
}

struct cgroup *cgroup_open(const char *name)
{
    struct cgroup *group = xnew(struct cgroup);
    group->name = xstrdup(name);
    return group;
}

void cgroup_close(struct cgroup *group)
{
    if (group)
        free(group->name);
    free(group);
}

/* Whatever takes the kernel's one cgroup lock runs on a worker: it can be held for a whole RCU
 * grace period. */
struct change {
    const struct cgroup *group;
    const struct cgroup_limits *limits;
    pid_t pid;
};

static bool limit_unified(const struct cgroup *group, const struct cgroup_limits *limits,
                          struct error *err)
{
    auto_free char *cpu =
        xasprintf("%" PRIu64 " %d", (uint64_t)limits->cpus * CPU_PERIOD_US, CPU_PERIOD_US);
    if (limits->cpus && !set(group, CPU, "cpu.max", cpu, err))
        return false;
    if (!limits->memory)
        return true;
    return set_number(group, MEMORY, "memory.max", limits->memory, err) &&
           (!has(group, MEMORY, "memory.swap.max") ||
            set(group, MEMORY, "memory.swap.max", "0", err));
}

static bool limit_legacy(const struct cgroup *group, const struct cgroup_limits *limits,
                         struct error *err)
{
    /* v1 refuses a quota above an ancestor's, which then is the tighter limit anyway. */
    struct error refusal = {0};
    if (limits->cpus &&
        !set_number(group, CPU, "cpu.cfs_quota_us", (uint64_t)limits->cpus * CPU_PERIOD_US,
                    &refusal) &&
        refusal.system_errno != EINVAL)
        return error_set(err, refusal.code, "%s", refusal.message);
    if (!limits->memory)
        return true;
    const char *with_swap = "memory.memsw.limit_in_bytes";
    return set_number(group, MEMORY, "memory.limit_in_bytes", limits->memory, err) &&
           (has(group, MEMORY, with_swap)
                ? set_number(group, MEMORY, with_swap, limits->memory, err)
                : set(group, MEMORY, "memory.swappiness", "0", err));
}

static bool create_work(void *argument, struct error *err)
{
    const struct change *change = argument;
    for (int i = 0; i < hierarchy_count(); i++) {
        auto_free char *path = path_of(change->group, i, "");
        if (!make_group(path, err))
            return false;
    }
    uint32_t processes = change->limits->processes;
    return (!processes || set_number(change->group, PIDS, "pids.max", processes, err)) &&
           (unified ? limit_unified : limit_legacy)(change->group, change->limits, err);
}

bool cgroup_create(struct cgroup *group, const struct cgroup_limits *limits, struct error *err)
{
    return hierarchy_count() == 0 ||
           task_offload(create_work, &(struct change){.group = group, .limits = limits}, err);
}

static bool enter_work(void *argument, struct error *err)
{
    const struct change *change = argument;
    for (int i = 0; i < hierarchy_count(); i++)
        if (!set_number(change->group, i, "cgroup.procs", (uint64_t)change->pid, err))
            return false;
    return true;
}

bool cgroup_pass_doors(int first, struct error *err)
{
    for (int door = first; fcntl(door, F_GETFD) >= 0; door++)
        if (write(door, "0", 1) < 0 || close(door) < 0)
            return error_from_errno(err, "join the control group");
    return true;
}

bool cgroup_enter(struct cgroup *group, pid_t pid, struct error *err)
{
    return hierarchy_count() == 0 ||
           task_offload(enter_work, &(struct change){.group = group, .pid = pid}, err);
}

bool cgroup_open_doors(const struct cgroup *group, int doors[CGROUP_DOORS_MAX], size_t *count,
                       struct error *err)
{
    *count = 0;
    for (int i = 0; i < hierarchy_count(); i++) {
        auto_free char *path = path_of(group, i, unified ? "cgroup.procs" : "tasks");
        int door = open(path, O_WRONLY | O_CLOEXEC);
        if (door < 0)
            return error_from_errno(err, "open %s", path);
        doors[(*count)++] = door;
    }
    return true;
}

static bool request_freeze(const struct cgroup *group, bool frozen, struct error *err)
{
    if (unified)
        return set(group, FREEZER, "cgroup.freeze", frozen ? "1" : "0", err);
    return set(group, FREEZER, "freezer.state", frozen ? "FROZEN" : "THAWED", err);
}

char *cgroup_freezer_path(const struct cgroup *group)
{
    return xasprintf("%s/%s", parents[FREEZER], group->name);
}

static bool is_frozen(const struct cgroup *group)
{
    auto_free char *state = get(group, FREEZER, unified ? "cgroup.events" : "freezer.state", NULL);
    return state && strstr(state, unified ? "frozen 1" : "FROZEN");
}

static int64_t back_off(int64_t pause_ms)
{
    task_sleep(pause_ms);
    return MIN(pause_ms * 2, 100);
}

bool cgroup_freeze(struct cgroup *group, bool frozen, struct error *err)
{
    int64_t deadline = deadline_after(SETTLE_TIMEOUT_MS * time_scale());
    for (int64_t pause_ms = 1; deadline_left(deadline) > 0; pause_ms = back_off(pause_ms)) {
        /* Asking again makes v1 try the processes that it missed. */
        if (!request_freeze(group, frozen, err))
            return false;
        if (!frozen || is_frozen(group))
            return true;
    }
    request_freeze(group, false, NULL);
    return error_set(err, ERROR_TIMEOUT, "some of the sandbox's processes would not stop");
}

static void kill_members(const struct cgroup *group)
{
    if (unified && set(group, FREEZER, "cgroup.kill", "1", NULL))
        return;
    /* A frozen process can neither fork nor exit and pass its pid on. */
    request_freeze(group, true, NULL);
    auto_free char *members = get(group, FREEZER, "cgroup.procs", NULL);
    char *rest = members;
    int64_t pid;
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (text_to_int(line, 2, INT_MAX, &pid))
            kill((pid_t)pid, SIGKILL);
    request_freeze(group, false, NULL);
}

static bool remove_work(void *argument, struct error *err)
{
    const struct cgroup *group = argument;
    for (int i = hierarchy_count() - 1; i >= 0; i--) {
        auto_free char *path = path_of(group, i, "");
        if (rmdir(path) == 0 || errno == ENOENT)
            continue;
        error_format_errno(err, "remove the control group %s", path);
        kill_members(group);
        return false;
    }
    return true;
}

bool cgroup_remove(struct cgroup *group, struct error *err)
{
    if (hierarchy_count() == 0)
        return true;
    int64_t deadline = deadline_after(SETTLE_TIMEOUT_MS * time_scale());
    struct error cause = {0};
    for (int64_t pause_ms = 2; !task_offload(remove_work, group, &cause);
         pause_ms = back_off(pause_ms))
        if (cause.system_errno != EBUSY || deadline_left(deadline) == 0)
            return error_set(err, cause.code, "%s", cause.message);
    return true;
}

bool cgroup_measure_cpu(const struct cgroup *group, uint64_t *cpu_ns, struct error *err)
{
    auto_free char *cpu = get(group, CPUACCT, unified ? "cpu.stat" : "cpuacct.usage", err);
    if (!cpu)
        return false;
    *cpu_ns = unified ? hierarchy_read_counter(cpu, "usage_usec") * 1000 : strtoull(cpu, NULL, 10);
    return true;
}

static const char *oom_count_file(void)
{
    return unified ? "memory.events" : "memory.oom_control";
}

int cgroup_open_oom_count(const struct cgroup *group)
{
    auto_free char *path = path_of(group, MEMORY, oom_count_file());
    return open(path, O_RDONLY | O_CLOEXEC);
}

bool cgroup_measure(const struct cgroup *group, struct cgroup_usage *usage, struct error *err)
{
    uint64_t cpu_ns;
    if (!cgroup_measure_cpu(group, &cpu_ns, err))
        return false;
    auto_free char *memory =
        get(group, MEMORY, unified ? "memory.current" : "memory.usage_in_bytes", err);
    auto_free char *detail = get(group, MEMORY, "memory.stat", err);
    auto_free char *events = get(group, MEMORY, oom_count_file(), err);
    if (!memory || !detail || !events)
        return false;
    *usage = (struct cgroup_usage){
        .cpu_ns = cpu_ns,
        .memory = strtoull(memory, NULL, 10),
        .cache = hierarchy_read_counter(detail, unified ? "file" : "cache"),
        .dirty = hierarchy_read_counter(detail, unified ? "file_dirty" : "dirty"),
        .oom_kills = hierarchy_read_counter(events, "oom_kill"),
    };
    return true;
}
