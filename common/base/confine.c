#include "common/base/confine.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "common/base/rootless.h"

static const int harmless[] = {
    SYS_brk,           SYS_munmap,       SYS_mremap,    SYS_madvise,    SYS_futex,
    SYS_clock_gettime, SYS_gettimeofday, SYS_getrandom, SYS_close,      SYS_restart_syscall,
    SYS_getpid,        SYS_gettid,       SYS_exit,      SYS_exit_group, SYS_rt_sigprocmask,
    SYS_rt_sigreturn,  SYS_sigaltstack,
};

bool confine_is_root(void)
{
    return geteuid() == 0 && !rootless();
}

bool confine_user(struct error *err)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    uid_t id = CONFINE_OWN_ID;
    if ((confine_is_root() &&
         (setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 || setresuid(id, id, id) < 0)) ||
        syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_from_errno(err, "give up privileges");
    return true;
}

/* These give libseccomp's negative errno. */
static int allow(scmp_filter_ctx filter, struct allowed_call call)
{
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call.number, call.conditional,
                            SCMP_CMP(call.argument, SCMP_CMP_EQ, call.value, 0));
}

static int allow_unless_executable(scmp_filter_ctx filter, int call)
{
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1,
                            SCMP_CMP(2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
}

bool confine_calls(const struct allowed_call *calls, size_t count, struct error *err)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int failure =
        allow_unless_executable(filter, SYS_mmap) ?: allow_unless_executable(filter, SYS_mprotect);
    for (size_t i = 0; !failure && i < ARRAY_SIZE(harmless); i++)
        failure = allow(filter, (struct allowed_call){.number = harmless[i]});
    for (size_t i = 0; !failure && i < count; i++)
        failure = allow(filter, calls[i]);
    failure = failure ?: seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SYS_clone3, 0);
    failure = failure ?: seccomp_load(filter);
    seccomp_release(filter);
    errno = -failure;
    return !failure || error_from_errno(err, "filter system calls");
}
