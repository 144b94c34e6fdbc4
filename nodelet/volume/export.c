#include "nodelet/volume/export.h"

#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "common/loop/process.h"
#include "nodelet/container/identity.h"
#include "nodelet/machine/cgroup.h"
#include "nodelet/volume/filter.h"

#define SERVER "/usr/sbin/diod"
#define TREE "/volume"
/* Any folder that every host has, and that hides nothing which the jail is made from. */
#define STAGE "/sys"

enum {
    CONNECTION_FD = 3,
    TIMEOUT_MS = 30000
};

static bool start_server(const struct machine *machine, const Cube__NodeMount *mount,
                         int connection, struct error *err)
{
    int fds[1 + CGROUP_DOORS_MAX] = {connection};
    size_t doors = 0;
    bool started =
        cgroup_open_doors(machine->cgroup, fds + 1, &doors, err) &&
        process_run(
            ARGV("/proc/self/exe", EXPORT_OPTION, mount->host_path, mount->read_only ? "ro" : "rw"),
            &(struct process_options){.fds = fds, .fd_count = 1 + doors, .own_session = true},
            TIMEOUT_MS * time_scale(), NULL, err);
    while (doors)
        close_fd(&fds[doors--]);
    return started;
}

bool volume_export(struct machine *machine, const Cube__NodeMount *mount, struct error *err)
{
    if (!file_exists(SERVER))
        return error_set(err, ERROR_UNSUPPORTED,
                         "microVMs get volumes from " SERVER
                         ", which is missing; install the package diod");
    Cube__AgentPath place = CUBE__AGENT_PATH__INIT;
    Cube__AgentVolume volume = CUBE__AGENT_VOLUME__INIT;
    place.path = volume.path = mount->guest_path;
    volume.tree = TREE;
    /* The kernel first attaches by name, and this is the one name that diod then knows. */
    volume.options = "uname=root";
    volume.read_only = mount->read_only;
    int64_t timeout = TIMEOUT_MS * time_scale();
    auto_close int connection =
        channel_open(machine->channel, "OpenVolume", &place, NULL, timeout, err);
    return connection >= 0 && start_server(machine, mount, connection, err) &&
           channel_call(machine->channel, "MountVolume", &volume, NULL, timeout, err);
}

/* Gives the jail, which is the current folder, one file of the host under the same path. */
static bool lend_file(const char *path, struct error *err)
{
    auto_free char *parent = xstrdup(path + 1);
    if (!folder_make(dirname(parent), 0755, err))
        return false;
    if (!file_exists(path + 1) &&
        (mknod(path + 1, S_IFREG, 0) < 0 || mount(path, path + 1, NULL, MS_BIND, NULL) < 0))
        return error_from_errno(err, "put %s in the jail", path);
    return true;
}

static bool lend_server(struct error *err)
{
    auto_free char *libraries = NULL;
    struct process_options tracing = {.environment = ARGV("LD_TRACE_LOADED_OBJECTS=1")};
    if (!lend_file(SERVER, err) || !lend_file("/dev/null", err) ||
        !process_run(ARGV(SERVER), &tracing, TASK_FOREVER, &libraries, err))
        return false;
    for (char *rest = libraries, *word; (word = strsep(&rest, " \t\n"));)
        if (*word == '/' && !lend_file(word, err))
            return false;
    /* It looks its own account up, and the C library loads this one to end a thread. */
    static const char accounts[] = "root:x:0:0::/:\nnobody:x:65534:65534::/:\n";
    static const char unwinder[] = "/lib/x86_64-linux-gnu/libgcc_s.so.1";
    return folder_make("etc", 0755, err) &&
           file_replace_volatile("etc/passwd", accounts, strlen(accounts), 0644, err) &&
           (!file_exists(unwinder) || lend_file(unwinder, err));
}

static bool build_jail(const char *folder, bool writable, int users, struct error *err)
{
    auto_close int tree =
        identity_map_tree(folder, users,
                          MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC |
                              (writable ? 0 : MOUNT_ATTR_RDONLY),
                          err);
    if (tree < 0)
        return false;
    if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("jail", STAGE, "tmpfs", MS_NOSUID, "mode=755,size=64k") < 0 || chdir(STAGE) < 0 ||
        mkdir("." TREE, 0755) < 0 ||
        move_mount(tree, "", AT_FDCWD, "." TREE, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return error_from_errno(err, "make the jail");
    if (!lend_server(err))
        return false;
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0 ||
        mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID, NULL) < 0 ||
        unshare(CLONE_NEWPID) < 0)
        return error_from_errno(err, "enter the jail");
    return true;
}

/* Inside its user namespace it keeps what acting for any of the guest's users takes. */
static bool drop_privileges(int users)
{
    const uint64_t kept = 1 << CAP_CHOWN | 1 << CAP_DAC_OVERRIDE | 1 << CAP_FOWNER |
                          1 << CAP_FSETID | 1 << CAP_SETGID | 1 << CAP_SETUID;
    if (setns(users, CLONE_NEWUSER) < 0 || setgroups(0, NULL) < 0 || setresgid(0, 0, 0) < 0 ||
        setresuid(0, 0, 0) < 0)
        return false;
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
        if (!(kept >> capability & 1) && prctl(PR_CAPBSET_DROP, capability) < 0)
            return false;
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

/* Returns once the server has been executed. */
static bool spawn_server(int users, struct error *err)
{
    int report[2];
    pid_t child = pipe2(report, O_CLOEXEC) < 0 ? -1 : fork();
    if (child == 0) {
        int null = open("/dev/null", O_RDWR | O_CLOEXEC);
        if (drop_privileges(users) && fcntl(CONNECTION_FD, F_SETFL, 0) == 0 &&
            dup2(null, STDOUT_FILENO) >= 0 && dup2(null, STDERR_FILENO) >= 0 &&
            volume_filter_calls(NULL))
            execve(SERVER,
                   (char **)ARGV("diod", "--foreground", "--no-auth", "--no-userdb", "--rfdno=3",
                                 "--wfdno=3", "--nwthreads=4", "--statfs-passthru",
                                 "--config-file=/dev/null", "--logdest=stderr", "--export", TREE),
                   (char *[]){NULL});
        _exit(write(report[1], &errno, sizeof(errno)) < 0 ? 2 : 1);
    }
    if (child > 0 && close(report[1]) == 0 && read(report[0], &errno, sizeof(errno)) == 0)
        return true;
    return error_from_errno(err, "run " SERVER);
}

static bool serve(const char *folder, bool writable, struct error *err)
{
    umask(022);
    if (!cgroup_pass_doors(CONNECTION_FD + 1, err))
        return false;
    /* The range after the last that a container can have. */
    auto_close int users = identity_make_namespace(identity_root(IDENTITY_SLOTS), err);
    return users >= 0 && build_jail(folder, writable, users, err) && spawn_server(users, err);
}

_Noreturn void volume_export_main(int argc, char **argv)
{
    struct error err = {.message = EXPORT_OPTION " is for the nodelet's own use"};
    bool serving = argc == 2 && serve(argv[0], text_equal(argv[1], "rw"), &err);
    if (!serving)
        fprintf(stderr, "%s\n", err.message);
    _exit(!serving);
}
