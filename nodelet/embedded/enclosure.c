#include "nodelet/embedded/enclosure.h"

#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "common/base/file.h"
#include "common/base/rootless.h"
#include "common/base/text.h"
#include "common/loop/process.h"
#include "nodelet/embedded/subordinate.h"

enum {
    SETTING_SIZE_MAX = 16 << 10
};

static const struct {
    const char *path, *off, *remedy;
} switches[] = {
    {"/proc/sys/user/max_user_namespaces", "0", "user.max_user_namespaces=10000"},
    {"/proc/sys/kernel/unprivileged_userns_clone", "0", "kernel.unprivileged_userns_clone=1"},
    {"/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1",
     "kernel.apparmor_restrict_unprivileged_userns=0"},
};

static bool explain_refusal(const char *action, struct error *err)
{
    const char *cause = strerror(errno);
    for (size_t i = 0; rootless() && i < ARRAY_SIZE(switches); i++) {
        auto_free char *value = file_read(switches[i].path, SETTING_SIZE_MAX, NULL, NULL);
        if (value && text_equal(text_trim(value), switches[i].off))
            return error_set(err, ERROR_UNSUPPORTED,
                             "user namespaces are off on this host; as root: sysctl -w %s",
                             switches[i].remedy);
    }
    return error_set(
        err, ERROR_UNSUPPORTED,
        "cannot %s: %s. Inside a container, that must allow namespaces and show all of "
        "/proc, as Docker's --privileged does; otherwise see the limits in "
        "/proc/sys/user",
        action, cause);
}

/* The root of another container has no more ids to give than any user. */
static bool is_host_root(void)
{
    auto_free char *map =
        geteuid() == 0 ? file_read("/proc/self/uid_map", SETTING_SIZE_MAX, NULL, NULL) : NULL;
    return map && strstr(map, " 4294967295");
}

/* The new process mounts while it is being given its ids. */
static bool settle_in(int parent, struct error *err)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    bool mounted = (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0 &&
                    mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0) ||
                   explain_refusal("mount in a new namespace", err);
    char go;
    if (read(parent, &go, 1) != 1)
        _exit(1);
    return mounted;
}

bool enclosure_enter(struct error *err)
{
    if (is_host_root())
        unsetenv(ROOTLESS_VARIABLE);
    else
        setenv(ROOTLESS_VARIABLE, "1", true);
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_from_errno(err, "make a socket pair");
    long flags = CLONE_NEWPID | CLONE_NEWNS | (rootless() ? CLONE_NEWUSER : 0);
    pid_t child = (pid_t)syscall(SYS_clone, flags | SIGCHLD, NULL, NULL, NULL, NULL);
    auto_close int other = pair[child == 0];
    close_fd(&pair[child != 0]);
    if (child < 0)
        return explain_refusal("make namespaces", err);
    if (child == 0)
        return settle_in(other, err);

    bool given = !rootless() || subordinate_give(child, err);
    if (given)
        (void)!write(other, "", 1);
    close_fd(&other);
    int status = 0;
    process_wait(child, TASK_FOREVER, &status);
    if (given)
        _exit(status);
    return false;
}
