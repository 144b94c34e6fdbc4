#include "nodelet/volume/filter.h"

#include <sys/prctl.h>
#include <sys/resource.h>

#include "common/base/confine.h"

enum {
    QUEUED_SIGNALS_MAX = 64
};

bool volume_filter_calls(struct error *err)
{
    const struct allowed_call calls[] = {
        /* Starting and running */
        ALLOW(execve),
        ALLOW(arch_prctl),
        ALLOW(set_tid_address),
        ALLOW(set_robust_list),
        ALLOW(rseq),
        ALLOW(mmap),
        ALLOW(mprotect),
        ALLOW(rt_sigaction),
        ALLOW(tgkill),
        ALLOW(ppoll),
        ALLOW(poll),
        ALLOW(clock_nanosleep),
        ALLOW(time),
        ALLOW(prlimit64),
        ALLOW(sysinfo),
        ALLOW(uname),
        /* Acting as the guest's users */
        ALLOW(getuid),
        ALLOW(geteuid),
        ALLOW(getgid),
        ALLOW(getegid),
        ALLOW(getgroups),
        ALLOW(setfsuid),
        ALLOW(setfsgid),
        ALLOW(setreuid),
        ALLOW(setregid),
        ALLOW(setgroups),
        ALLOW(capget),
        ALLOW(capset),
        /* Files */
        ALLOW(chdir),
        ALLOW(umask),
        ALLOW(open),
        ALLOW(openat),
        ALLOW(read),
        ALLOW(write),
        ALLOW(writev),
        ALLOW(pread64),
        ALLOW(pwrite64),
        ALLOW(lseek),
        ALLOW(fsync),
        ALLOW(fdatasync),
        ALLOW(flock),
        ALLOW(fcntl),
        ALLOW(truncate),
        ALLOW(ftruncate),
        ALLOW(stat),
        ALLOW(fstat),
        ALLOW(lstat),
        ALLOW(newfstatat),
        ALLOW(statx),
        ALLOW(statfs),
        ALLOW(access),
        ALLOW(faccessat),
        ALLOW(getdents64),
        ALLOW(readlink),
        ALLOW(readlinkat),
        ALLOW(mkdir),
        ALLOW(mkdirat),
        ALLOW(mknod),
        ALLOW(mknodat),
        ALLOW(symlink),
        ALLOW(symlinkat),
        ALLOW(link),
        ALLOW(linkat),
        ALLOW(rename),
        ALLOW(renameat),
        ALLOW(unlink),
        ALLOW(unlinkat),
        ALLOW(rmdir),
        ALLOW(chmod),
        ALLOW(fchmod),
        ALLOW(fchmodat),
        ALLOW(lchown),
        ALLOW(fchown),
        ALLOW(fchownat),
        ALLOW(utimensat),
        ALLOW(lgetxattr),
        ALLOW(llistxattr),
        ALLOW(lsetxattr),
        ALLOW(lremovexattr),
        ALLOW_IF(clone, 0, CONFINE_THREAD_FLAGS),
        ALLOW_IF(prctl, 0, PR_SET_DUMPABLE),
        ALLOW_IF(prctl, 0, PR_CAPBSET_READ),
    };
    if (setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){QUEUED_SIGNALS_MAX, QUEUED_SIGNALS_MAX}) < 0)
        return error_from_errno(err, "limit queued signals");
    return confine_calls(calls, ARRAY_SIZE(calls), err);
}
