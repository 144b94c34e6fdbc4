#include "tests/fuzz.d/fence.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/fuzz.d/target.h"

static void exempt(const char *path, uint64_t from)
{
    require(mount(path, path, NULL, MS_BIND, NULL) == 0);
    struct mount_attr lifted = {.attr_clr = from};
    require(mount_setattr(AT_FDCWD, path, 0, &lifted, sizeof(lifted)) == 0);
}

void fence_enter(const char *output)
{
    require(unshare(CLONE_NEWNS | CLONE_NEWNET) == 0);
    struct mount_attr closed = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV,
                                .propagation = MS_PRIVATE};
    require(mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &closed, sizeof(closed)) == 0);
    exempt("/dev/null", MOUNT_ATTR_NODEV);
    if (output)
        exempt(output, MOUNT_ATTR_RDONLY);
    require(mount("fuzz", FENCE_SCRATCH, "tmpfs", MS_NODEV, "size=64m") == 0);

    uint32_t kept = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{kept, kept, 0}};
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall(SYS_capset, &header, sets) == 0);
}

void fence_narrow(void)
{
    static const int calls[] = {SCMP_SYS(connect), SCMP_SYS(execve), SCMP_SYS(execveat),
                                SCMP_SYS(kill), SCMP_SYS(pidfd_send_signal)};
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
        require(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), calls[i], 0) == 0);
    require(seccomp_load(filter) == 0);
    seccomp_release(filter);
}
