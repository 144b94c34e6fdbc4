#include "nodelet/container/helper.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/openat2.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/loop/process.h"
#include "nodelet/container/criu_helper.h"
#include "nodelet/container/direct.h"
#include "nodelet/container/disk.h"
#include "nodelet/container/gvisor.h"
#include "nodelet/container/identity.h"
#include "nodelet/container/spec.h"
#include "nodelet/machine/cgroup.h"

enum {
    PASSED_FD = 3,
    BOOT_ID_MAX = 64,
};

static bool bind_file(const char *source, const char *target, struct error *err)
{
    if (mknod(target, S_IFREG | 0644, 0) < 0 || mount(source, target, NULL, MS_BIND, NULL) < 0)
        return error_from_errno(err, "mount %s", source);
    return true;
}

bool helper_write_boot_id(const char *path, struct error *err)
{
    size_t size;
    auto_free char *id = file_read("/proc/sys/kernel/random/uuid", BOOT_ID_MAX, &size, err);
    return id && file_replace_volatile(path, id, size, 0444, err);
}

static bool mount_device(const char *loop_number, const char *target, const char *type,
                         unsigned long flags, const char *options, int users, struct error *err)
{
    auto_free char *device = xasprintf("/dev/loop%s", loop_number);
    if (mkdir(target, 0755) < 0 || mount(device, target, type, flags | MS_NODEV, options) < 0)
        return error_from_errno(err, "mount the %s image on %s", type, device);
    auto_close int tree = identity_map_tree(target, users, 0, err);
    if (tree < 0)
        return false;
    if (move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return error_from_errno(err, "attach %s", target);
    return true;
}

/* In the stage. `loops` are the disk's and then the layers', the lowest first. */
static bool mount_root(char **loops, int count, int users, uid_t root, struct error *err)
{
    auto_free char *options = xstrdup("");
    for (int i = 1; i < count; i++) {
        auto_free char *name = xasprintf("%d", i);
        if (!mount_device(loops[i], name, "erofs", MS_RDONLY, NULL, users, err))
            return false;
        auto_free char *lower = take_pointer(&options);
        options = xasprintf("%s%s%s", name, i > 1 ? ":" : "", lower);
    }
    if (!mount_device(loops[0], "disk", "ext4", MS_NOATIME, DISK_MOUNT_OPTIONS, users, err))
        return false;
    if (mkdir("root", 0755) < 0)
        return error_from_errno(err, "make the root's mount point");

    /* Overlayfs works on its layers as whoever mounted it, who must have an id on them. */
    if (!identity_own_files_as(root, err))
        return false;
    auto_free char *all =
        xasprintf("lowerdir=%s,upperdir=disk/upper,workdir=disk/work,userxattr,xino=on", options);
    if ((mkdir("disk/upper", 0755) < 0 && errno != EEXIST) ||
        (mkdir("disk/work", 0700) < 0 && errno != EEXIST) ||
        mount("overlay", "root", "overlay", MS_NODEV, all) < 0)
        return error_from_errno(err, "mount the root file system (it needs Linux 5.19 or later)");
    return identity_own_files_as(0, err);
}

static bool write_spec(bool gvisor, const char *folder, uint32_t memory_mb, uid_t root,
                       struct error *err)
{
    /* What is in /dev/shm cannot be reclaimed, so it must never be all of the memory. */
    auto_free char *shared_size = xasprintf("size=%um", memory_mb / 2);
    auto_json json_t *spec = spec_make(shared_size, err);
    if (spec && gvisor)
        gvisor_adapt_spec(spec, root);
    /* runsc reads it again at the start, outside this namespace. */
    auto_free char *path = xasprintf("%s/config.json", gvisor ? folder : SPEC_STAGE);
    return spec && (json_dump_file(spec, path, JSON_COMPACT) == 0 ||
                    error_from_errno(err, "write the container's configuration"));
}

/* Every mount is made in a namespace that only the container inherits, so all go when it does. */
static bool enter_stage(struct error *err)
{
    umask(022);
    return (unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0 &&
            mount("stage", SPEC_STAGE, "tmpfs", 0, "mode=755,size=1m") == 0 &&
            chdir(SPEC_STAGE) == 0) ||
           error_from_errno(err, "make a mount namespace");
}

/* A container that CRIU may save has a boot id in its folder. */
static bool lay_out_boot_id(const char *folder, struct error *err)
{
    auto_free char *own = xasprintf("%s/" CRIU_BOOT_ID, folder);
    return file_exists(own) ? bind_file(own, "boot_id", err) : helper_write_boot_id("boot_id", err);
}

static bool launch(const char *verb, int argc, char **argv, struct error *err)
{
    const char *runtime_root = argv[0], *id = argv[1], *agent = argv[2];
    int64_t memory_mb, slot;
    if (!text_to_int(argv[3], 0, UINT32_MAX, &memory_mb))
        return false;
    if (!text_to_int(argv[4], 0, IDENTITY_SLOTS - 1, &slot))
        return error_set(err, ERROR_UNAVAILABLE, "the host has no range of user ids left");
    uid_t root = identity_root((int)slot);
    auto_free char *folder = getcwd(NULL, 0);
    if (!folder)
        return error_from_errno(err, "find the machine's folder");
    if (!cgroup_pass_doors(PASSED_FD + 1, err) || !enter_stage(err))
        return false;

    struct direct direct;
    bool is_direct = text_equal(verb, "direct");
    if (is_direct && !direct_begin(&direct, root, (uint32_t)memory_mb, PASSED_FD, err))
        return false;
    auto_close int users = is_direct ? direct.users : identity_make_namespace(root, err);
    if (users < 0 || !bind_file(agent, "agent", err) || !lay_out_boot_id(folder, err) ||
        !mount_root(argv + 4, argc - 4, users, root, err))
        return false;
    if (is_direct)
        return direct_finish(&direct, err);

    auto_free char *users_path = xasprintf("/proc/self/fd/%d", users);
    if (!bind_file(users_path, "users", err))
        return false;
    if (text_equal(verb, "restore"))
        return criu_helper_restore(folder, root, err);
    bool gvisor = text_equal(verb, "gvisor");
    if ((gvisor && !gvisor_lay_out(folder, root, err)) ||
        !write_spec(gvisor, folder, (uint32_t)memory_mb, root, err))
        return false;

    auto_free char *pid_file = xasprintf("%s/" HELPER_PID_FILE, folder);
    if (gvisor)
        return gvisor_exec_create(runtime_root, id, folder, pid_file, err);
    execvp("crun", (char **)ARGV("crun", "--root", runtime_root, "--cgroup-manager=disabled", "run",
                                 "--detach", "--no-new-keyring", "--preserve-fds=1", "--pid-file",
                                 pid_file, id));
    return error_from_errno(err, "run crun");
}

/* The container's links are followed, but not those of /proc, which can lead out of it. */
static int open_mount_point(const char *path, struct error *err)
{
    struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                           .resolve = RESOLVE_NO_MAGICLINKS};
    auto_free char *parts = xstrdup(path);
    auto_close int folder = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    char *rest = parts;
    for (const char *part; folder >= 0 && (part = strsep(&rest, "/"));) {
        if (!*part)
            continue;
        auto_close int parent = take_fd(&folder);
        if (mkdirat(parent, part, 0755) == 0 || errno == EEXIST)
            folder = (int)syscall(SYS_openat2, parent, part, &how, sizeof how);
    }
    if (folder < 0)
        error_format_errno(err, "make the folder %s", path);
    return take_fd(&folder);
}

static bool mount_folder(char **argv, struct error *err)
{
    auto_free char *users_path = xasprintf("/proc/%s/ns/user", argv[0]);
    auto_close int users = open(users_path, O_RDONLY | O_CLOEXEC);
    if (users < 0)
        return error_from_errno(err, "open %s", users_path);
    uint64_t attributes = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
    if (!text_equal(argv[3], "rw"))
        attributes |= MOUNT_ATTR_RDONLY;
    auto_close int tree = identity_map_tree(argv[1], users, attributes, err);
    if (tree < 0)
        return false;

    /* This fails if the process has ended, so its pid cannot have meant another above. */
    if (setgroups(0, NULL) < 0 || setns(PASSED_FD, CLONE_NEWUSER | CLONE_NEWNS) < 0 ||
        setresgid(0, 0, 0) < 0 || setresuid(0, 0, 0) < 0)
        return error_from_errno(err, "enter the sandbox");
    umask(022);
    auto_close int target = open_mount_point(argv[2], err);
    if (target < 0)
        return false;
    if (move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return error_from_errno(err, "mount on %s", argv[2]);
    return true;
}

bool helper_mount(struct machine *machine, const Cube__NodeMount *mount, struct error *err)
{
    auto_free char *pid = xasprintf("%d", machine->pid);
    return process_run(ARGV(OWN_PROGRAM, HELPER_OPTION, "mount", pid, mount->host_path,
                            mount->guest_path, mount->read_only ? "ro" : "rw"),
                       &(struct process_options){.fds = &machine->pidfd, .fd_count = 1},
                       HELPER_TIMEOUT_MS * time_scale(), NULL, err);
}

_Noreturn void helper_main(int argc, char **argv)
{
    struct error err = {.message = HELPER_OPTION " is for the nodelet's own use"};
    bool launches = argc >= 7 && (text_equal(argv[0], "direct") || text_equal(argv[0], "crun") ||
                                  text_equal(argv[0], "gvisor") || text_equal(argv[0], "restore"));
    bool done =
        (launches && launch(argv[0], argc - 1, argv + 1, &err)) ||
        (argc == 4 && text_equal(argv[0], "start") &&
         gvisor_exec_start(argv[1], argv[2], argv[3], &err)) ||
        (argc == 5 && text_equal(argv[0], "dump") && criu_helper_dump(argv + 1, &err)) ||
        (argc == 4 && text_equal(argv[0], "connect") && criu_helper_connect(argv + 1, &err)) ||
        (argc == 5 && text_equal(argv[0], "mount") && mount_folder(argv + 1, &err));
    if (!done)
        fprintf(stderr, "%s\n", err.message);
    /* No exit handler may run: by now the root may be the container's. */
    _exit(!done);
}
