#include "hypervisor/jail/jail.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/if_tun.h>
#include <linux/kvm.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "common/base/confine.h"
#include "common/base/rootless.h"
#include "common/base/text.h"

/* The busiest first. */
static const uint32_t allowed_calls[] = {
    SYS_read,        SYS_write,          SYS_epoll_wait,   SYS_epoll_pwait,     SYS_epoll_ctl,
    SYS_futex,       SYS_readv,          SYS_writev,       SYS_recvmsg,         SYS_sendmsg,
    SYS_recvfrom,    SYS_sendto,         SYS_preadv,       SYS_pwritev,         SYS_pread64,
    SYS_pwrite64,    SYS_accept4,        SYS_shutdown,     SYS_close,           SYS_poll,
    SYS_getrandom,   SYS_clock_gettime,  SYS_gettimeofday, SYS_ftruncate,       SYS_lseek,
    SYS_fstat,       SYS_newfstatat,     SYS_brk,          SYS_munmap,          SYS_mremap,
    SYS_madvise,     SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_restart_syscall, SYS_getpid,
    SYS_gettid,      SYS_sched_yield,    SYS_exit,         SYS_exit_group,
#ifdef __SANITIZE_ADDRESS__
    SYS_sigaltstack,
#endif
};

/* A vCPU's state can be read but no longer set, and the VM's memory is fixed. */
static const uint32_t allowed_ioctls[] = {
    KVM_RUN,         KVM_IRQ_LINE,   KVM_GET_DIRTY_LOG,      KVM_KVMCLOCK_CTRL,   KVM_GET_MP_STATE,
    KVM_GET_REGS,    KVM_GET_SREGS,  KVM_GET_XCRS,           KVM_GET_DEBUGREGS,   KVM_GET_LAPIC,
    KVM_GET_XSAVE,   KVM_GET_XSAVE2, KVM_GET_MSRS,           KVM_GET_VCPU_EVENTS, KVM_GET_TSC_KHZ,
    KVM_GET_IRQCHIP, KVM_GET_CLOCK,  KVM_GET_MSR_INDEX_LIST, KVM_CHECK_EXTENSION, TUNSETOFFLOAD,
    TUNSETVNETHDRSZ,
};

/* What building a machine takes beyond those, and then locking the jail. */
static const uint32_t building_calls[] = {
    SYS_eventfd2, SYS_rt_sigaction,      SYS_set_robust_list,
    SYS_rseq,     SYS_sched_getaffinity, SYS_seccomp,
};

/* The filter is written out here because compiling one with libseccomp would take longer than the
 * rest of a restore. */
struct filter {
    struct sock_filter code[2 * (ARRAY_SIZE(allowed_calls) + ARRAY_SIZE(allowed_ioctls)) + 96];
    unsigned short length;
    uint32_t refusal;
};

/* In a pid namespace getpid gives 1, and the host's /proc still says which it is there. */
static bool choose_id(uid_t *id, struct error *err)
{
    char text[16] = {0};
    int64_t pid;
    if (readlink("/proc/self", text, sizeof(text) - 1) < 0 ||
        !text_to_int(text, 1, INT32_MAX, &pid))
        return error_from_errno(err, "find the VMM's pid in /proc");
    *id = rootless() ? ROOTLESS_JAIL_ID : CONFINE_ID_OF(pid);
    return true;
}

/* The one mount that is left is empty and read-only. Any folder that every host has would do to
 * make it on. */
static bool leave_the_host(struct error *err)
{
    if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP) < 0)
        return error_from_errno(err, "make the VMM's namespaces");
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("jail", "/proc", "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=555") <
            0 ||
        chdir("/proc") < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0)
        return error_from_errno(err, "enter the VMM's empty root");
    return true;
}

/* Pid 1 gets only the signals that it handles. */
static void on_terminate(int signal)
{
    _exit(128 + signal);
}

bool jail_enter(struct error *err)
{
    uid_t id;
    if (!choose_id(&id, err) || !leave_the_host(err))
        return false;
    signal(SIGTERM, on_terminate);
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; capability++)
        ;
    if (errno != EINVAL || setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 ||
        setresuid(id, id, id) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_from_errno(err, "become user %u", id);
    return confine_user(err);
}

static void emit(struct filter *filter, uint16_t code, uint32_t value, uint8_t skip_if_true,
                 uint8_t skip_if_false)
{
    filter->code[filter->length++] = (struct sock_filter){code, skip_if_true, skip_if_false, value};
}

static void load(struct filter *filter, uint32_t offset)
{
    emit(filter, BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
}

static void decide(struct filter *filter, uint32_t verdict)
{
    emit(filter, BPF_RET | BPF_K, verdict, 0, 0);
}

static void allow_if_equal(struct filter *filter, uint32_t value)
{
    emit(filter, BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1);
    decide(filter, SECCOMP_RET_ALLOW);
}

/* Starts the rules for one call, with the low half of an argument loaded. Whatever they do not
 * allow before end_call is refused. */
static size_t begin_call(struct filter *filter, uint32_t call, uint32_t argument)
{
    size_t jump = filter->length;
    emit(filter, BPF_JMP | BPF_JEQ | BPF_K, call, 0, 0);
    load(filter, offsetof(struct seccomp_data, args) + argument * sizeof(uint64_t));
    return jump;
}

static void end_call(struct filter *filter, size_t jump)
{
    decide(filter, filter->refusal);
    filter->code[jump].jf = (uint8_t)(filter->length - jump - 1);
}

static void allow_unless_executable(struct filter *filter, uint32_t call)
{
    size_t rules = begin_call(filter, call, 2);
    emit(filter, BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 1, 0);
    decide(filter, SECCOMP_RET_ALLOW);
    end_call(filter, rules);
}

static void allow_with(struct filter *filter, uint32_t call, uint32_t argument, uint32_t value)
{
    size_t rules = begin_call(filter, call, argument);
    allow_if_equal(filter, value);
    end_call(filter, rules);
}

static void fail_with(struct filter *filter, uint32_t call, uint32_t cause)
{
    emit(filter, BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1);
    decide(filter, SECCOMP_RET_ERRNO | cause);
}

static void allow_running_ioctls(struct filter *filter)
{
    for (size_t i = 0; i < ARRAY_SIZE(allowed_ioctls); i++)
        allow_if_equal(filter, allowed_ioctls[i]);
}

static void allow_building_ioctls(struct filter *filter)
{
    const uint32_t others[] = {TUNSETOFFLOAD, TUNSETVNETHDRSZ, UFFDIO_API, UFFDIO_REGISTER};
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        allow_if_equal(filter, others[i]);
    emit(filter, BPF_ALU | BPF_AND | BPF_K, _IOC_TYPEMASK << _IOC_TYPESHIFT, 0, 0);
    allow_if_equal(filter, KVMIO << _IOC_TYPESHIFT);
}

/* Leaves the call's number loaded. */
static void begin_filter(struct filter *filter, void (*allow_ioctls)(struct filter *))
{
    load(filter, offsetof(struct seccomp_data, arch));
    emit(filter, BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0);
    decide(filter, SECCOMP_RET_KILL_PROCESS);
    load(filter, offsetof(struct seccomp_data, nr));

    size_t rules = begin_call(filter, SYS_ioctl, 1);
    allow_ioctls(filter);
    end_call(filter, rules);
    for (size_t i = 0; i < ARRAY_SIZE(allowed_calls); i++)
        allow_if_equal(filter, allowed_calls[i]);
    allow_unless_executable(filter, SYS_mmap);
    allow_unless_executable(filter, SYS_mprotect);
    allow_with(filter, SYS_tgkill, 0, (uint32_t)getpid());
    allow_with(filter, SYS_move_pages, 0, 0);
    allow_with(filter, SYS_setsockopt, 2, SO_SNDBUF);
    /* Room that is taken beyond a file's end does not count towards the limit on its size. */
    allow_with(filter, SYS_fallocate, 1, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE);
    /* The C library now and then looks for a file of settings, and does without. */
    fail_with(filter, SYS_openat, EACCES);
}

static bool install(struct filter *filter, struct error *err)
{
    decide(filter, filter->refusal);
    struct sock_fprog program = {.len = filter->length, .filter = filter->code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) != 0)
        return error_from_errno(err, "filter the VMM's system calls");
    return true;
}

static bool limit_files(uint64_t size, struct error *err)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_cur, size);
        if (setrlimit(RLIMIT_FSIZE, &limit) == 0)
            return true;
    }
    return error_from_errno(err, "limit the size of the VMM's files");
}

bool jail_narrow(uint64_t file_size_max, struct error *err)
{
    if (!limit_files(file_size_max, err))
        return false;
    struct filter filter = {.refusal = SECCOMP_RET_ERRNO | EPERM};
    begin_filter(&filter, allow_building_ioctls);
    for (size_t i = 0; i < ARRAY_SIZE(building_calls); i++)
        allow_if_equal(&filter, building_calls[i]);
    allow_with(&filter, SYS_clone, 0, CONFINE_THREAD_FLAGS);
    fail_with(&filter, SYS_clone3, ENOSYS); /* its flags cannot be read, and clone will do */
    allow_with(&filter, SYS_sched_setscheduler, 1, SCHED_BATCH);
    allow_with(&filter, SYS_fcntl, 1, F_SETFL);
    allow_with(&filter, SYS_userfaultfd, 0, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    allow_with(&filter, SYS_prlimit64, 1, RLIMIT_FSIZE);
    allow_with(&filter, SYS_prctl, 0, PR_SET_NO_NEW_PRIVS);
    return install(&filter, err);
}

/* The call has not been made. This only leaves its number in the console's log. */
static void on_forbidden_call(int signal, siginfo_t *info, void *context)
{
    (void)context;
    char line[80];
    text_format(line, sizeof(line), "cube-vmm: the jail forbids system call %d\n",
                info->si_syscall);
    (void)!write(STDERR_FILENO, line, strlen(line));
    _exit(128 + signal);
}

bool jail_lock(uint64_t file_size_max, struct error *err)
{
    if (!limit_files(file_size_max, err))
        return false;
    struct sigaction action = {.sa_sigaction = on_forbidden_call, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSYS, &action, NULL) < 0)
        return error_from_errno(err, "watch for forbidden system calls");
    struct filter filter = {.refusal = SECCOMP_RET_TRAP};
    begin_filter(&filter, allow_running_ioctls);
    return install(&filter, err);
}
