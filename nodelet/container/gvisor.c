#include "nodelet/container/gvisor.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "common/channel/gvisor.h"
#include "common/loop/process.h"
#include "common/loop/stream.h"
#include "common/net/interface.h"
#include "nodelet/container/helper.h"
#include "nodelet/container/identity.h"
#include "nodelet/container/spec.h"

/* The sentry cannot accept on a socket of the host's, so the agent makes one in this folder, which
 * is the host's too. */
#define DOOR "door"
#define DOOR_INSIDE "/dev/cube-door"
#define DOOR_SOCKET "channel.sock"
#define PLACES "places"
#define PLACES_INSIDE "/dev/cube-places"

/* The root is already an overlay, whose upper layer must get every write. Systrap needs no KVM. */
#define RUNSC(root, ...)                                                                           \
    ARGV(GVISOR_PROGRAM, "--root", root, "--platform=systrap", "--overlay2=none",                  \
         "--ignore-cgroups", "--host-uds=create", "--net-raw", __VA_ARGS__)

enum {
    /* Debian 12's own, from 2022, fails the statx of ls. */
    OLDEST_RELEASE = 20240729,
    PLACE_COUNT = 16,
};

bool gvisor_probe(struct error *err)
{
    auto_free char *said = NULL;
    if (!process_run(ARGV(GVISOR_PROGRAM, "--version"), NULL, HELPER_TIMEOUT_MS * time_scale(),
                     &said, err))
        return false;
    said[strcspn(said, "\n")] = '\0';
    const char *date = strstr(said, "20");
    return !date || strtol(date, NULL, 10) >= OLDEST_RELEASE ||
           error_set(err, ERROR_UNSUPPORTED,
                     "%s is too old; install %d or later, which bookworm-backports has", said,
                     OLDEST_RELEASE);
}

/* runsc hides an empty /tmp under memory of its own, where no checkpoint would find the files. */
static bool occupy_tmp(uid_t root, struct error *err)
{
    if (!identity_own_files_as(root, err))
        return false;
    auto_close int tmp = open("root/tmp", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (tmp >= 0)
        mkdirat(tmp, basename(GVISOR_TMP_MARK), 0700);
    return identity_own_files_as(0, err);
}

bool gvisor_lay_out(const char *machine_folder, uid_t root, struct error *err)
{
    auto_free char *door = xasprintf("%s/" DOOR, machine_folder);
    if (mkdir(door, 0700) < 0 || chown(door, root, root) < 0 || mkdir(DOOR, 0700) < 0 ||
        mount(door, DOOR, NULL, MS_BIND, NULL) < 0 || mkdir(PLACES, 0755) < 0)
        return error_from_errno(err, "make the folders that runsc mounts");
    /* They are the host root's, so the container cannot put links in their place. */
    for (int i = 0; i < PLACE_COUNT; i++) {
        auto_free char *place = xasprintf(PLACES "/%d", i);
        if (mkdir(place, 0755) < 0)
            return error_from_errno(err, "make %s", place);
    }
    return occupy_tmp(root, err);
}

static json_t *bind_mount(const char *source, const char *destination)
{
    return json_pack("{ss ss ss s[ss]}", "source", source, "destination", destination, "type",
                     "bind", "options", "rbind", "rw");
}

void gvisor_adapt_spec(json_t *spec, uid_t root)
{
    json_object_set_new(
        json_object_get(spec, "process"), "args",
        json_pack("[sss]", "/dev/cube-agent", "--socket", DOOR_INSIDE "/" DOOR_SOCKET));

    /* The agent names the host and binds volumes itself, in gVisor's kernel. */
    json_t *granted = json_object_get(
        json_object_get(json_object_get(spec, "process"), "capabilities"), "bounding");
    json_array_append_new(granted, json_string("CAP_SYS_ADMIN"));
    json_array_append_new(granted, json_string("CAP_SYS_PTRACE"));

    json_t *mounts = json_object_get(spec, "mounts");
    for (size_t i = json_array_size(mounts); i-- > 0;)
        if (text_after(json_get_text(json_array_get(mounts, i), "destination"), "/proc/"))
            json_array_remove(mounts, i);
    json_array_append_new(mounts, bind_mount(SPEC_STAGE "/" DOOR, DOOR_INSIDE));
    json_array_append_new(mounts, bind_mount(SPEC_STAGE "/" PLACES, PLACES_INSIDE));

    /* A Go program cannot join a user namespace, so runsc makes one with the same ids. The rest
     * guard the host's kernel, which the container's programs never call. */
    json_t *kernel = json_object_get(spec, "linux");
    json_object_del(json_array_get(json_object_get(kernel, "namespaces"), 0), "path");
    auto_json json_t *ids = json_pack("[{si sI si}]", "containerID", 0, "hostID", (json_int_t)root,
                                      "size", IDENTITY_COUNT);
    json_object_set(kernel, "uidMappings", ids);
    json_object_set(kernel, "gidMappings", ids);
    static const char *const unused[] = {"seccomp", "sysctl", "maskedPaths", "readonlyPaths"};
    for (size_t i = 0; i < ARRAY_SIZE(unused); i++)
        json_object_del(kernel, unused[i]);
}

bool gvisor_exec_create(const char *runtime_root, const char *id, const char *bundle,
                        const char *pid_file, struct error *err)
{
    execvp(GVISOR_PROGRAM,
           (char **)RUNSC(runtime_root, "create", "--bundle", bundle, "--pid-file", pid_file, id));
    return error_from_errno(err, "run " GVISOR_PROGRAM);
}

/* runsc gives the sentry only the interfaces that are up. */
static bool raise_loopback(const char *sentry, struct error *err)
{
    auto_free char *path = xasprintf("/proc/%s/ns/net", sentry);
    auto_close int own = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    auto_close int theirs = open(path, O_RDONLY | O_CLOEXEC);
    auto_close int fd =
        setns(theirs, CLONE_NEWNET) < 0 ? -1 : socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return (fd >= 0 && interface_raise(fd, "lo") && setns(own, CLONE_NEWNET) == 0) ||
           error_from_errno(err, "bring loopback up");
}

bool gvisor_exec_start(const char *runtime_root, const char *id, const char *sentry,
                       struct error *err)
{
    if (!raise_loopback(sentry, err))
        return false;
    /* runsc takes a network namespace for the host's if it has a certain sysctl, which all have on
     * later kernels. */
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0 ||
        mount("none", "/proc/sys/net", "tmpfs", MS_RDONLY, NULL) < 0)
        return error_from_errno(err, "hide /proc/sys/net");
    execvp(GVISOR_PROGRAM, (char **)RUNSC(runtime_root, "start", id));
    return error_from_errno(err, "run " GVISOR_PROGRAM);
}

/* runsc tells it only in its state file. */
static pid_t find_gofer(const char *runtime_root)
{
    auto_closedir DIR *folder = opendir(runtime_root);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (!text_ends_with(entry->d_name, ".state"))
            continue;
        auto_free char *path = xasprintf("%s/%s", runtime_root, entry->d_name);
        auto_json json_t *state = json_load_file(path, JSON_DECODE_INT_AS_REAL, NULL);
        return (pid_t)json_number_value(json_object_get(state, "goferPid"));
    }
    return 0;
}

/* Only the agent has run so far. The door is removed before anything else does, so that nothing in
 * the container can change where the channel leads, or write to the host through it. */
static bool take_channel(const struct machine *machine, struct error *err)
{
    auto_free char *door = xasprintf("%s/" DOOR, machine->folder);
    auto_free char *socket = xasprintf("%s/" DOOR_SOCKET, door);
    int64_t deadline = deadline_after(HELPER_TIMEOUT_MS * time_scale());
    /* Its name appears before the sentry has done with that. */
    auto_close int trial = -1;
    while ((trial = stream_connect(socket, 0, NULL)) < 0) {
        if (task_wait_fd(machine->pidfd, EV_READ, 2) || deadline_left(deadline) == 0)
            return error_set(err, ERROR_INTERNAL, "its agent did not start");
    }
    if (rename(socket, machine->channel) < 0)
        return error_from_errno(err, "take the agent's socket");
    struct stat taken;
    if (lstat(machine->channel, &taken) < 0 || !S_ISSOCK(taken.st_mode) || rmdir(door) < 0)
        return error_set(err, ERROR_INTERNAL, "its agent left something other than a socket");
    return true;
}

bool gvisor_start(struct machine *machine, const char *runtime_root, pid_t sentry,
                  struct error *err)
{
    auto_free char *sentry_text = xasprintf("%d", sentry);
    pid_t gofer = find_gofer(runtime_root);
    if (gofer <= 1)
        return error_set(err, ERROR_INTERNAL, GVISOR_PROGRAM " recorded no gofer");
    return machine_set_process(machine, gofer, err) &&
           process_run(
               ARGV(OWN_PROGRAM, HELPER_OPTION, "start", runtime_root, machine->id, sentry_text),
               NULL, HELPER_TIMEOUT_MS * time_scale(), NULL, err) &&
           take_channel(machine, err);
}

char *gvisor_mount_place(size_t number)
{
    /* The gofer is in a chroot, and its mount namespace's root is one level up. */
    return xasprintf("/root" PLACES_INSIDE "/%zu", number);
}

bool gvisor_bind(const struct machine *machine, size_t number, const Cube__NodeMount *mount,
                 struct error *err)
{
    auto_free char *place = xasprintf(PLACES_INSIDE "/%zu", number);
    Cube__AgentVolume volume = CUBE__AGENT_VOLUME__INIT;
    volume.path = mount->guest_path;
    volume.bind_from = place;
    return channel_call(machine->channel, "MountVolume", &volume, NULL,
                        HELPER_TIMEOUT_MS * time_scale(), err);
}
