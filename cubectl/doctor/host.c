/* Whether this machine can run sandboxes. None of these checks changes anything. */
#include <inttypes.h>
#include <libgen.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/timex.h>
#include <sys/utsname.h>
#include <sys/vfs.h>

#include "common/base/alloc.h"
#include "common/base/cpu.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/config.h"
#include "common/config/paths.h"
#include "common/loop/process.h"
#include "cubectl/doctor/check.h"

#define DISK_WANTED (10 * GIB)
#define DISK_NEEDED (1 * GIB)
#define MEMORY_WANTED (2 * GIB)

enum {
    PROC_FILE_MAX = 4 << 20,
    MODPROBE_TIMEOUT_MS = 10000,
    DESCRIPTORS_WANTED = 16384,
    PIDS_WANTED = 32768,
};

static bool wants_microvms(void)
{
    const char *backend = config_peek("node", "backend");
    if (backend && !text_equal(backend, "auto"))
        return text_equal(backend, "microvm");
    return cpu_offers_kvm();
}

static bool wants_gvisor(void)
{
    const char *backend = config_peek("node", "backend");
    return backend && text_equal(backend, "gvisor");
}

static bool has_word(const char *path, const char *word)
{
    auto_free char *text = file_read(path, PROC_FILE_MAX, NULL, NULL);
    for (char *rest = text, *next; (next = strsep(&rest, " \t\n"));)
        if (text_equal(next, word))
            return true;
    return false;
}

/* -1 if the kernel has no such setting. */
static int64_t kernel_setting(const char *name)
{
    auto_free char *path = xasprintf("/proc/sys/%s", name);
    auto_free char *text = file_read(path, PROC_FILE_MAX, NULL, NULL);
    int64_t value;
    return text && text_to_int(text_trim(text), 0, INT64_MAX, &value) ? value : -1;
}

static void check_isolation(struct finding *finding)
{
    enum verdict without = wants_microvms() ? VERDICT_FAILURE : VERDICT_WARNING;
    const char *result = wants_microvms() ? "there can be no microVMs"
                                          : "sandboxes are containers that share this kernel";
    if (wants_gvisor())
        found_ok(finding, "sandboxes run on gVisor's kernel");
    else if (cpu_offers_kvm() && wants_microvms())
        found_ok(finding, "sandboxes are KVM microVMs");
    else if (cpu_offers_kvm())
        found_warning(finding, "remove backend from [node]", "KVM works, but %s", result);
    else if (has_word("/proc/cpuinfo", "vmx") || has_word("/proc/cpuinfo", "svm"))
        finding_set(finding, without, "run modprobe kvm_intel or modprobe kvm_amd, and be root",
                    "/dev/kvm cannot be opened, so %s", result);
    else
        finding_set(finding, without,
                    "turn on VT-x or AMD-V in the firmware, or nested virtualisation for a VM",
                    "the CPU shows neither vmx nor svm, so %s", result);
}

static bool has_file_system(const char *name)
{
    auto_free char *alias = xasprintf("fs-%s", name);
    return has_word("/proc/filesystems", name) ||
           process_run(ARGV("/sbin/modprobe", "--dry-run", alias), NULL, MODPROBE_TIMEOUT_MS, NULL,
                       NULL);
}

static void check_kernel(struct finding *finding)
{
    static const char *const file_systems[] = {"ext4", "erofs", "overlay"};
    struct utsname system;
    uname(&system);
    found_ok(finding, "Linux %s", system.release);
    if (!file_exists("/dev/loop-control"))
        found_failure(finding, "run modprobe loop", "there are no loop devices");
    if (wants_microvms()) {
        if (!file_exists("/dev/net/tun"))
            found_failure(finding, "run modprobe tun", "there is no /dev/net/tun");
        return;
    }
    if (strverscmp(system.release, "5.19") < 0)
        found_failure(finding, "install a newer kernel", "containers need Linux 5.19, not %s",
                      system.release);
    for (size_t i = 0; i < ARRAY_SIZE(file_systems); i++)
        if (!has_file_system(file_systems[i]))
            found_failure(finding, "install the kernel's extra modules, or another kernel",
                          "the kernel has no %s", file_systems[i]);
    if (kernel_setting("user/max_user_namespaces") <= 0)
        found_failure(finding, "run sysctl user.max_user_namespaces=65536",
                      "user namespaces are off");
}

static void check_programs(struct finding *finding)
{
    const struct {
        const char *name, *package, *use;
        enum verdict without;
    } programs[] = {
        {"mke2fs", "e2fsprogs", "sandboxes' disks", VERDICT_FAILURE},
        {"crun", "crun", "containers",
         wants_microvms() || wants_gvisor() ? VERDICT_OK : VERDICT_FAILURE},
        {"runsc", "runsc", "gVisor's sandboxes", wants_gvisor() ? VERDICT_FAILURE : VERDICT_OK},
        {"nft", "nftables", "sandboxes' network", VERDICT_WARNING},
        {"skopeo", "skopeo", "templates made from images", VERDICT_WARNING},
        {"diod", "diod", "volumes", wants_microvms() ? VERDICT_WARNING : VERDICT_OK},
    };
    found_ok(finding, "all that a node runs are installed");
    for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
        auto_free char *for_root = xasprintf("/usr/sbin/%s", programs[i].name);
        auto_free char *fix = xasprintf("run apt-get install %s", programs[i].package);
        if (!process_available(programs[i].name) && !file_exists(for_root))
            finding_set(finding, programs[i].without, fix, "%s is missing, which %s need",
                        programs[i].name, programs[i].use);
    }
}

static void check_cgroups(struct finding *finding)
{
    static const char *const controllers[] = {"cpu", "memory", "pids"};
    static const char list[] = "/sys/fs/cgroup/cgroup.controllers";
    bool unified = file_exists(list);
    found_ok(finding, "cgroup v%d can limit CPU, memory and processes", unified ? 2 : 1);
    for (size_t i = 0; i < ARRAY_SIZE(controllers); i++) {
        auto_free char *legacy = xasprintf("/sys/fs/cgroup/%s/tasks", controllers[i]);
        if (unified ? !has_word(list, controllers[i]) : !file_exists(legacy))
            found_failure(finding, "take cgroup_disable off the kernel's command line",
                          "there is no %s controller", controllers[i]);
    }
}

static void check_forwarding(struct finding *finding)
{
    if (kernel_setting("net/ipv4/ip_forward") == 1)
        found_ok(finding, "the kernel forwards packets");
    else
        found_warning(
            finding, "put net.ipv4.ip_forward=1 in /etc/sysctl.d, and run sysctl --system",
            "the kernel does not forward packets, so the switch relays them, more slowly");
}

static void check_storage(struct finding *finding)
{
    auto_free char *copy = xstrdup(paths_home());
    char *folder = copy;
    struct statfs disk;
    while (statfs(folder, &disk) < 0 && folder[1])
        folder = dirname(folder);
    uint64_t room = disk.f_bavail * (uint64_t)disk.f_bsize;
    found_ok(finding, "%" PRIu64 " GiB are free for %s", room / GIB, paths_home());
    const char *move = "put it on a local disk; ext4 will do";
    if (disk.f_type == TMPFS_MAGIC || disk.f_type == OVERLAYFS_SUPER_MAGIC)
        found_warning(finding, move, "%s is on %s, which does not last", paths_home(),
                      disk.f_type == TMPFS_MAGIC ? "tmpfs" : "an overlay");
    if (disk.f_type == NFS_SUPER_MAGIC)
        found_warning(finding, move, "%s is on NFS, where SQLite is not safe", paths_home());
    if (room < DISK_WANTED)
        finding_set(finding, room < DISK_NEEDED ? VERDICT_FAILURE : VERDICT_WARNING,
                    "delete snapshots, templates or volumes, or make the disk larger",
                    "only %" PRIu64 " MiB are free for %s", room / MIB, paths_home());
}

static void check_limits(struct finding *finding)
{
    uint64_t memory = (uint64_t)get_phys_pages() * (uint64_t)getpagesize();
    int64_t pids = kernel_setting("kernel/pid_max");
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    found_ok(finding, "%d CPUs, %" PRIu64 " GiB of memory, %" PRId64 " pids, %ju open files",
             get_nprocs(), memory / GIB, pids, (uintmax_t)files.rlim_max);
    if (memory < MEMORY_WANTED)
        found_warning(finding, "add memory", "%" PRIu64 " MiB of memory hold few sandboxes",
                      memory / MIB);
    if (files.rlim_max < DESCRIPTORS_WANTED)
        found_warning(finding, "run ulimit -Hn 524288 before cubectl up",
                      "a process may open only %ju files", (uintmax_t)files.rlim_max);
    if (pids < PIDS_WANTED)
        found_warning(finding, "run sysctl kernel.pid_max=4194304",
                      "there can be only %" PRId64 " processes", pids);
}

static void check_clock(struct finding *finding)
{
    struct timex state = {0};
    if (adjtimex(&state) == TIME_ERROR)
        found_warning(finding, "install systemd-timesyncd or chrony",
                      "the clock is not synchronised, and deadlines and certificates depend on it");
    else
        found_ok(finding, "the clock is synchronised");
}

const struct check host_checks[] = {
    {"isolation", NEEDS_NODE, check_isolation},
    {"kernel", NEEDS_NODE, check_kernel},
    {"programs", NEEDS_NODE, check_programs},
    {"cgroups", NEEDS_NODE, check_cgroups},
    {"forwarding", NEEDS_NODE, check_forwarding},
    {"limits", NEEDS_NODE, check_limits},
    {"storage", NEEDS_NOTHING, check_storage},
    {"clock", NEEDS_NOTHING, check_clock},
    {0},
};
