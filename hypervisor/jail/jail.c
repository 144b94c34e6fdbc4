#include "hypervisor/jail/jail.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/if_tun.h>
#include <linux/kvm.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "common/base/cleanup.h"
#include "common/base/confine.h"
#include "common/base/rootless.h"
#include "common/base/text.h"

/* The busiest first. */
static const uint32_t allowed_calls[] = {
    SYS_read,        SYS_write,          SYS_epoll_wait,   SYS_epoll_pwait,
    SYS_epoll_ctl,   SYS_futex,          SYS_readv,        SYS_writev,
    SYS_recvmsg,     SYS_sendmsg,        SYS_recvfrom,     SYS_sendto,
    SYS_preadv,      SYS_pwritev,        SYS_pread64,      SYS_pwrite64,
    SYS_accept4,     SYS_shutdown,       SYS_close,        SYS_poll,
    SYS_getrandom,   SYS_clock_gettime,  SYS_gettimeofday, SYS_fallocate,
    SYS_ftruncate,   SYS_lseek,          SYS_fstat,        SYS_newfstatat,
    SYS_brk,         SYS_munmap,         SYS_mremap,       SYS_madvise,
    SYS_move_pages,  SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_restart_syscall,
    SYS_getpid,      SYS_gettid,         SYS_sched_yield,  SYS_exit,
    SYS_exit_group,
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

/* The filter is written out here because compiling one with libseccomp would take longer than the
 * rest of a restore. */
struct filter {
    struct sock_filter code[2 * (ARRAY_SIZE(allowed_calls) + ARRAY_SIZE(allowed_ioctls)) + 32];
    unsigned short length;
};

bool jail_enter(struct error *err)
{
    char root[] = "jail-XXXXXX";
    if (!mkdtemp(root))
        return error_from_errno(err, "make the VMM's root folder");
    auto_close int folder = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (rmdir(root) < 0 || folder < 0 || fchdir(folder) < 0 || chroot(".") < 0)
        return error_from_errno(err, "enter the VMM's root folder");
    uid_t id = rootless() ? ROOTLESS_JAIL_ID : CONFINE_OWN_ID;
    if (setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 || setresuid(id, id, id) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_from_errno(err, "become user %u", id);
    return true;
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
    decide(filter, SECCOMP_RET_TRAP);
    filter->code[jump].jf = (uint8_t)(filter->length - jump - 1);
}

static void allow_unless_executable(struct filter *filter, uint32_t call)
{
    size_t rules = begin_call(filter, call, 2);
    emit(filter, BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 1, 0);
    decide(filter, SECCOMP_RET_ALLOW);
    end_call(filter, rules);
}

static void build_filter(struct filter *filter)
{
    load(filter, offsetof(struct seccomp_data, arch));
    emit(filter, BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0);
    decide(filter, SECCOMP_RET_KILL_PROCESS);
    load(filter, offsetof(struct seccomp_data, nr));

    size_t rules = begin_call(filter, SYS_ioctl, 1);
    for (size_t i = 0; i < ARRAY_SIZE(allowed_ioctls); i++)
        allow_if_equal(filter, allowed_ioctls[i]);
    end_call(filter, rules);
    for (size_t i = 0; i < ARRAY_SIZE(allowed_calls); i++)
        allow_if_equal(filter, allowed_calls[i]);
    allow_unless_executable(filter, SYS_mmap);
    allow_unless_executable(filter, SYS_mprotect);
    rules = begin_call(filter, SYS_tgkill, 0);
    allow_if_equal(filter, (uint32_t)getpid());
    end_call(filter, rules);
    /* The C library now and then looks for a file of settings, and does without. */
    emit(filter, BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 1);
    decide(filter, SECCOMP_RET_ERRNO | EACCES);
    decide(filter, SECCOMP_RET_TRAP);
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

bool jail_lock(struct error *err)
{
    struct sigaction action = {.sa_sigaction = on_forbidden_call, .sa_flags = SA_SIGINFO};
    struct filter filter = {.length = 0};
    build_filter(&filter);
    struct sock_fprog program = {.len = filter.length, .filter = filter.code};
    if (sigaction(SIGSYS, &action, NULL) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) != 0)
        return error_from_errno(err, "filter the VMM's system calls");
    return true;
}
