#include "nodelet/container/init.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "nodelet/container/mounts.h"

enum {
    LISTENER_FD = 3
};

#define NAMED(capability) #capability, capability

/* Those that the configuration may grant. */
static const struct {
    const char *name;
    int number;
} grantable[] = {
    {NAMED(CAP_AUDIT_WRITE)}, {NAMED(CAP_CHOWN)},   {NAMED(CAP_DAC_OVERRIDE)},
    {NAMED(CAP_FOWNER)},      {NAMED(CAP_FSETID)},  {NAMED(CAP_KILL)},
    {NAMED(CAP_NET_RAW)},     {NAMED(CAP_SETFCAP)}, {NAMED(CAP_NET_BIND_SERVICE)},
    {NAMED(CAP_SETGID)},      {NAMED(CAP_SETPCAP)}, {NAMED(CAP_SETUID)},
    {NAMED(CAP_SYS_CHROOT)},  {NAMED(CAP_MKNOD)},
};

/* The C library's calls would try to change the threads of the parent too. */
bool init_become_root(struct error *err)
{
    umask(022);
    return (syscall(SYS_setgroups, 0, NULL) == 0 && syscall(SYS_setresgid, 0, 0, 0) == 0 &&
            syscall(SYS_setresuid, 0, 0, 0) == 0) ||
           error_from_errno(err, "become the container's root");
}

static bool raise_loopback(struct error *err)
{
    auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    return (fd >= 0 && ioctl(fd, SIOCSIFFLAGS, &request) == 0) ||
           error_from_errno(err, "bring loopback up");
}

bool init_apply_settings(const json_t *spec, struct error *err)
{
    const char *hostname = json_get_text(spec, "hostname");
    if (unshare(CLONE_NEWCGROUP) < 0 || sethostname(hostname, strlen(hostname)) < 0)
        return error_from_errno(err, "set the host name");
    return raise_loopback(err);
}

/* Root gets what is left of the bounding set when it executes a program. */
static bool bound_capabilities(const json_t *process, struct error *err)
{
    uint64_t kept = 0;
    size_t i;
    json_t *name;
    json_array_foreach (json_object_get(json_object_get(process, "capabilities"), "bounding"), i,
                        name)
        for (size_t j = 0; j < ARRAY_SIZE(grantable); j++)
            if (text_equal(grantable[j].name, json_string_value(name)))
                kept |= (uint64_t)1 << grantable[j].number;
    for (int capability = 0; capability < 64; capability++)
        if (!(kept >> capability & 1) && prctl(PR_CAPBSET_DROP, capability) < 0)
            return errno == EINVAL || error_from_errno(err, "drop capabilities");
    return true;
}

/* Nothing of the caller's goes in: no terminal, no log and no other descriptor. */
static bool arrange_fds(const struct init_plan *plan, struct error *err)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    const int sources[] = {null, plan->console, plan->console, [LISTENER_FD] = plan->listener};
    for (int fd = 0; fd <= LISTENER_FD; fd++)
        if (dup2(sources[fd], fd) < 0)
            return error_from_errno(err, "arrange the agent's descriptors");
    return (setsid() >= 0 && close_range(LISTENER_FD + 1, ~0U, CLOSE_RANGE_CLOEXEC) == 0) ||
           error_from_errno(err, "part from the caller");
}

static char **strings_of(const json_t *array)
{
    char **strings = xcalloc(json_array_size(array) + 1, sizeof(char *));
    for (size_t i = 0; i < json_array_size(array); i++)
        strings[i] = (char *)json_string_value(json_array_get(array, i));
    return strings;
}

bool init_become_agent(const struct init_plan *plan, struct error *err)
{
    const json_t *process = json_object_get(plan->spec, "process");
    char **argv = strings_of(json_object_get(process, "args"));
    char **environment = strings_of(json_object_get(process, "env"));
    const struct sock_fprog program = {
        .len = (unsigned short)(plan->filter.len / sizeof(struct sock_filter)),
        .filter = (struct sock_filter *)plan->filter.data,
    };
    if (!mounts_enter(plan->spec, plan->memory_mb, err) || !bound_capabilities(process, err) ||
        !arrange_fds(plan, err))
        return false;
    signal(SIGPIPE, SIG_DFL);
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) < 0)
        return error_from_errno(err, "filter its system calls");
    execve(argv[0], argv, environment);
    return error_from_errno(err, "run the agent");
}
