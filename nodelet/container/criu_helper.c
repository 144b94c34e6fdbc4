#include "nodelet/container/criu_helper.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/nsfs.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/loop/process.h"
#include "common/loop/stream.h"
#include "nodelet/container/helper.h"
#include "nodelet/container/identity.h"
#include "nodelet/container/parking.h"
#include "nodelet/container/spec.h"
#include "proto/criu.pb-c.h"

#define DOOR_IMAGE "agent-door" CRIU_IMAGE_SUFFIX
#define LOG "criu.log"

enum {
    LISTENER_FD = 3,
    LOG_SIZE_MAX = 1 << 20,
    PARKING_TIMEOUT_S = 30,
};

struct command {
    const char **words;
    size_t count;
};

/* What the runtime binds into a container from outside, but for the masks, and from where. */
static const struct {
    const char *inside, *source;
} bound[] = {
    {"/dev/null", "/dev/null"},
    {"/dev/zero", "/dev/zero"},
    {"/dev/full", "/dev/full"},
    {"/dev/tty", "/dev/tty"},
    {"/dev/random", "/dev/random"},
    {"/dev/urandom", "/dev/urandom"},
    {"/dev/cube-agent", SPEC_STAGE "/agent"},
    {"/proc/sys/kernel/random/boot_id", SPEC_STAGE "/" CRIU_BOOT_ID},
};

/* A helper ends soon, so nothing of a command is freed. */
static void add(struct command *command, const char *const *words)
{
    while (*words)
        array_append(command->words, command->count, *words++);
}

static struct command command_new(const char *action, const char *images)
{
    struct command command = {0};
    /* The link and the groups are the nodelet's to make. */
    add(&command,
        ARGV("criu", action, "--no-default-config", "--images-dir", images, "--work-dir", ".",
             "--log-file", LOG, "-v1", "--empty-ns", "net", "--manage-cgroups=ignore",
             "--tcp-established", "--network-lock", "nftables", "--file-locks", "--cpu-cap=ins"));
    return command;
}

static bool run(struct command *command, struct error *err)
{
    array_append(command->words, command->count, NULL);
    if (process_run(command->words, NULL, CRIU_TIMEOUT_MS * time_scale(), NULL, err))
        return true;
    auto_free char *log = file_read(LOG, LOG_SIZE_MAX, NULL, NULL);
    const char *first = log ? strstr(log, "Error (") : NULL;
    return first ? error_set(err, ERROR_INTERNAL, "criu: %.500s", first) : false;
}

static void name_outside_mount(struct command *command, const char *inside, const char *key)
{
    add(command, ARGV("--external", xasprintf("mnt[%s]:%s", inside, key)));
}

/* A masked file is /dev/null. A masked folder is an empty tmpfs, which need not be archived. */
static void name_outside_mounts(struct command *command)
{
    for (size_t i = 0; i < ARRAY_SIZE(bound); i++)
        name_outside_mount(command, bound[i].inside, basename(bound[i].source));
    auto_json json_t *spec = spec_load();
    size_t index;
    json_t *masked;
    json_array_foreach (json_object_get(json_object_get(spec, "linux"), "maskedPaths"), index,
                        masked) {
        const char *path = json_string_value(masked);
        struct stat status;
        if (stat(path, &status) == 0)
            name_outside_mount(command, path, S_ISDIR(status.st_mode) ? "empty" : "mask");
    }
}

/* CRIU leaves the group as it found it, with no moment in which a process could run. */
static bool freeze(const char *group, struct error *err)
{
    auto_free char *unified = xasprintf("%s/cgroup.freeze", group);
    auto_free char *legacy = xasprintf("%s/freezer.state", group);
    return file_exists(unified) ? file_write_setting(unified, "1", err)
                                : file_write_setting(legacy, "FROZEN", err);
}

/* An agent that never answers must not keep the helper for ever. */
static void limit_life(void)
{
    alarm((unsigned)(2 * time_scale() * CRIU_TIMEOUT_MS / 1000));
}

bool criu_helper_dump(char **argv, struct error *err)
{
    const char *channel = argv[1], *group = argv[2], *folder = argv[3];
    int64_t pid;
    if (!text_to_int(argv[0], 2, INT32_MAX, &pid))
        return false;
    struct command command = command_new("dump", folder);
    add(&command,
        ARGV("--tree", argv[0], "--leave-running", "--freeze-cgroup", group, "--skip-in-flight",
             "--ghost-limit", "1G", "--timeout", xasprintf("%jd", (intmax_t)(10 * time_scale()))));
    name_outside_mounts(&command);
    auto_free char *door = xasprintf("%s/" DOOR_IMAGE, folder);

    /* The sandbox decides how long this takes, while its next operation waits, and so does a
     * nodelet that starts. */
    alarm((unsigned)(PARKING_TIMEOUT_S * time_scale()));
    struct parking parking;
    bool parked = parking_take(&parking, channel, (pid_t)pid, err);
    limit_life();
    bool saved =
        parked && freeze(group, err) && run(&command, err) &&
        file_replace_volatile(door, &parking.door_number, sizeof parking.door_number, 0600, err);
    /* A frozen agent reads nothing, and its socket holds only so much. */
    puts(saved ? "" : err->message);
    fclose(stdout);
    return parking_return(&parking, NULL) && saved;
}

/* Each container has ids of its own. CRIU stores every id as the container sees it, but for these.
 */
static bool replace_id_ranges(const char *images, uid_t root, struct error *err)
{
    Cube__CriuIdRange range = CUBE__CRIU_ID_RANGE__INIT, *ranges = &range;
    range.outside = root;
    range.count = IDENTITY_COUNT;
    Cube__CriuUserNamespace entry = CUBE__CRIU_USER_NAMESPACE__INIT;
    entry.users = entry.groups = &ranges;
    entry.n_users = entry.n_groups = 1;
    struct {
        uint32_t image_magic, type_magic, size;
        uint8_t entry[64];
    } image = {.image_magic = 0x54564319, .type_magic = 0x55474906};
    image.size = (uint32_t)cube__criu_user_namespace__pack(&entry, image.entry);

    auto_free char *pattern = xasprintf("%s/userns-*" CRIU_IMAGE_SUFFIX, images);
    auto_cleanup(globfree) glob_t found = {0};
    if (glob(pattern, 0, NULL, &found) != 0 || found.gl_pathc != 1)
        return error_set(err, ERROR_CORRUPT, "the saved processes have no user namespace");
    return file_replace_volatile(found.gl_pathv[0], &image,
                                 sizeof image - sizeof image.entry + image.size, 0644, err);
}

static bool write_callback(const char *path, uid_t root, struct error *err)
{
    auto_free char *script =
        xasprintf("#!/bin/sh\n"
                  "[ $CRTOOLS_SCRIPT_ACTION != setup-namespaces ] ||\n"
                  "exec /proc/%d/exe " HELPER_OPTION " connect %d $CRTOOLS_INIT_PID %u\n",
                  getpid(), getpid(), root);
    return file_replace_volatile(path, script, strlen(script), 0755, err);
}

static bool write_plugin(uid_t root, struct error *err)
{
    static const char plugin[] = {
#include "nodelet/container/maker.plugin.inc"
    };
    auto_free char *maker = xasprintf("%u", root);
    setenv(CRIU_MAKER_VARIABLE, maker, true);
    return file_replace_volatile("maker.so", plugin, sizeof plugin, 0755, err);
}

static bool wake_agent(const char *images, const char *pid_file, struct error *err)
{
    auto_free char *path = xasprintf("%s/" DOOR_IMAGE, images);
    size_t size;
    auto_free char *door = file_read(path, sizeof(int32_t), &size, err);
    auto_free char *text = file_read(pid_file, 16, NULL, err);
    int64_t pid;
    if (!door || size != sizeof(int32_t) || !text || !text_to_int(text, 2, INT32_MAX, &pid))
        return error_set(err, ERROR_INTERNAL, "the restored agent cannot be found");
    struct parked fresh[] = {
        {STDOUT_FILENO, STDOUT_FILENO}, {STDERR_FILENO, STDERR_FILENO}, {LISTENER_FD, LISTENER_FD}};
    struct parking parking = {.parked = fresh, .count = ARRAY_SIZE(fresh)};
    memcpy(&parking.door_number, door, size);
    return parking_open(&parking, (pid_t)pid, err) && parking_return(&parking, err);
}

bool criu_helper_restore(const char *machine_folder, uid_t root, struct error *err)
{
    auto_free char *images = xasprintf("%s/" CRIU_IMAGES, machine_folder);
    auto_free char *pid_file = xasprintf("%s/" HELPER_PID_FILE, machine_folder);
    struct command command = command_new("restore", images);
    add(&command,
        ARGV("--restore-detached", "--root", SPEC_STAGE "/root", "--pidfile", pid_file, "--libdir",
             SPEC_STAGE, "--action-script", SPEC_STAGE "/callback", "--external",
             "mnt[empty]:" SPEC_STAGE "/empty", "--external", "mnt[mask]:" SPEC_STAGE "/mask"));
    for (size_t i = 0; i < ARRAY_SIZE(bound); i++)
        add(&command, ARGV("--external",
                           xasprintf("mnt[%s]:%s", basename(bound[i].source), bound[i].source)));

    limit_life();
    if (unshare(CLONE_NEWCGROUP) < 0 || mkdir("empty", 0555) < 0 || mknod("mask", S_IFREG, 0) < 0 ||
        mount("/dev/null", "mask", NULL, MS_BIND, NULL) < 0 ||
        mount(NULL, "mask", NULL, MS_BIND | MS_REMOUNT | MS_RDONLY, NULL) < 0)
        return error_from_errno(err, "prepare to restore");
    return replace_id_ranges(images, root, err) && write_callback("callback", root, err) &&
           write_plugin(root, err) && run(&command, err) && wake_agent(images, pid_file, err);
}

static bool check_maker(pid_t pid, uid_t root, struct error *err)
{
    auto_free char *path = xasprintf("/proc/%d/ns/user", pid);
    auto_close int users = open(path, O_RDONLY | O_CLOEXEC);
    uid_t maker;
    return (ioctl(users, NS_GET_OWNER_UID, &maker) == 0 && maker == root) ||
           error_set(err, ERROR_UNSUPPORTED, "this CRIU made the user namespace as another user");
}

/* What the runtime and the agent do for a new container's network. */
static bool prepare_network(pid_t pid, uid_t root, struct error *err)
{
    auto_free char *path = xasprintf("/proc/%d/ns/net", pid);
    auto_close int network = open(path, O_RDONLY | O_CLOEXEC);
    if (network < 0 || setns(network, CLONE_NEWNET) < 0)
        return error_from_errno(err, "enter the container's network");
    auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &loopback) < 0)
        return error_from_errno(err, "bring loopback up");
    auto_free char *groups = xasprintf("%u %u", root, root + IDENTITY_COUNT - 1);
    return file_write_setting("/proc/sys/net/ipv4/ping_group_range", groups, err);
}

bool criu_helper_connect(char **argv, struct error *err)
{
    int64_t helper, init, root;
    if (!text_to_int(argv[0], 2, INT32_MAX, &helper) ||
        !text_to_int(argv[1], 2, INT32_MAX, &init) || !text_to_int(argv[2], 1, UINT32_MAX, &root))
        return false;
    auto_close int nodelet = parking_copy_fd((pid_t)helper, STDIN_FILENO, err);
    pid_t pid = (pid_t)init;
    return nodelet >= 0 && check_maker(pid, (uid_t)root, err) &&
           prepare_network(pid, (uid_t)root, err) &&
           stream_write(nodelet, &pid, sizeof pid, TASK_FOREVER, err) &&
           stream_read(nodelet, &(char){0}, 1, TASK_FOREVER, err);
}
