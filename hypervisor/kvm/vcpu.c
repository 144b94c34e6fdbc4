#include "hypervisor/kvm/vcpu.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

enum {
    KICK_SIGNAL = SIGUSR1,
    THREAD_STACK_SIZE = 256 << 10
};

struct vcpu {
    struct vcpus *all;
    int fd;
    struct kvm_run *run;
    pthread_t thread;
};

struct vcpus {
    struct vcpu_handlers handlers;
    pthread_mutex_t lock;
    pthread_cond_t released, settled;
    bool stopping;
    uint32_t count, parked;
    struct vcpu each[];
};

static void on_kick(int signal)
{
    (void)signal; /* its only work is to interrupt KVM_RUN */
}

static void park_while_stopping(struct vcpu *vcpu)
{
    struct vcpus *all = vcpu->all;
    pthread_mutex_lock(&all->lock);
    if (++all->parked == all->count)
        pthread_cond_signal(&all->settled);
    while (all->stopping)
        pthread_cond_wait(&all->released, &all->lock);
    all->parked--;
    vcpu->run->immediate_exit = 0;
    pthread_mutex_unlock(&all->lock);
}

static void fail(struct vcpu *vcpu, const char *what, uint64_t code)
{
    struct kvm_regs regs = {0};
    (void)ioctl(vcpu->fd, KVM_GET_REGS, &regs);
    char reason[128];
    text_format(reason, sizeof(reason), "%s %#lx on vCPU %td at %#llx", what, code,
                vcpu - vcpu->all->each, regs.rip);
    vcpu->all->handlers.end(vcpu->all->handlers.context, reason, true);
}

static void handle_exit(struct vcpu *vcpu)
{
    const struct vcpu_handlers *handlers = &vcpu->all->handlers;
    struct kvm_run *run = vcpu->run;
    switch (run->exit_reason) {
    case KVM_EXIT_IO:
        for (size_t i = 0; i < run->io.count; i++) {
            uint8_t *data = (uint8_t *)run + run->io.data_offset + i * run->io.size;
            bool write = run->io.direction == KVM_EXIT_IO_OUT;
            if (!write)
                memset(data, 0, run->io.size);
            handlers->port(handlers->context, run->io.port, data, run->io.size, write);
        }
        break;
    case KVM_EXIT_MMIO:
        if (!run->mmio.is_write)
            memset(run->mmio.data, 0, sizeof(run->mmio.data));
        handlers->memory(handlers->context, run->mmio.phys_addr, run->mmio.data,
                         MIN(run->mmio.len, sizeof(run->mmio.data)), run->mmio.is_write);
        break;
    case KVM_EXIT_SHUTDOWN:
    case KVM_EXIT_SYSTEM_EVENT:
        handlers->end(handlers->context, "the guest reset itself", false);
        break;
    case KVM_EXIT_FAIL_ENTRY:
        fail(vcpu, "entry failure", run->fail_entry.hardware_entry_failure_reason);
        break;
    case KVM_EXIT_INTERNAL_ERROR:
        fail(vcpu, "KVM error", run->internal.suberror);
        break;
    default:
        fail(vcpu, "unexpected exit", run->exit_reason);
    }
}

static void *run_thread(void *argument)
{
    struct vcpu *vcpu = argument;
    /* A guest wakes another vCPU while it holds that one's run queue. If the host let the woken
     * thread displace the waker, it would spin on that lock for its whole time slice. */
    (void)sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    park_while_stopping(vcpu);
    /* An I/O instruction is finished only by the next KVM_RUN, so the one place to park is after
     * an interrupted one. */
    for (;;) {
        if (ioctl(vcpu->fd, KVM_RUN, 0) == 0)
            handle_exit(vcpu);
        else if (errno == EINTR)
            park_while_stopping(vcpu);
        else if (errno != EAGAIN)
            fail(vcpu, "KVM_RUN gave errno", (uint64_t)errno);
    }
    return NULL;
}

static bool create_one(struct vcpus *all, struct vm *vm, uint32_t index, const struct cpuid *cpuid,
                       struct error *err)
{
    struct vcpu *vcpu = &all->each[index];
    vcpu->all = all;
    vcpu->fd = ioctl(vm->fd, KVM_CREATE_VCPU, (unsigned long)index);
    int run_size = ioctl(vm->kvm, KVM_GET_VCPU_MMAP_SIZE, 0);
    if (vcpu->fd < 0 || run_size < 0)
        return error_from_errno(err, "create vCPU %u", index);
    vcpu->run = mmap(NULL, (size_t)run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
    if (vcpu->run == MAP_FAILED)
        return error_from_errno(err, "map vCPU %u", index);

    auto_free struct cpuid *own = xmemdup(cpuid, sizeof(*cpuid));
    cpuid_set_topology(own, index, all->count);
    if (!kvm_call(vcpu->fd, KVM_SET_CPUID2, own, err))
        return false;

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    errno = pthread_create(&vcpu->thread, &attributes, run_thread, vcpu);
    pthread_attr_destroy(&attributes);
    return errno == 0 || error_from_errno(err, "start a thread for vCPU %u", index);
}

struct vcpus *vcpus_create(struct vm *vm, uint32_t count, const struct cpuid *cpuid,
                           const struct vcpu_handlers *handlers, struct error *err)
{
    struct sigaction action = {.sa_handler = on_kick, .sa_flags = SA_RESTART};
    sigaction(KICK_SIGNAL, &action, NULL);

    /* Never freed: even after a failure, the threads that did start point into it. */
    static struct vcpus *all;
    all = xcalloc(1, sizeof(*all) + count * sizeof(all->each[0]));
    all->handlers = *handlers;
    all->count = count;
    all->stopping = true;
    pthread_mutex_init(&all->lock, NULL);
    pthread_cond_init(&all->released, NULL);
    pthread_cond_init(&all->settled, NULL);
    for (uint32_t i = 0; i < count; i++) {
        if (!create_one(all, vm, i, cpuid, err))
            return NULL;
    }
    /* A thread that is still starting makes system calls that the jail forbids. */
    vcpus_stop(all);
    return all;
}

int vcpus_fd(const struct vcpus *vcpus, uint32_t index)
{
    return vcpus->each[index].fd;
}

void vcpus_run(struct vcpus *vcpus)
{
    pthread_mutex_lock(&vcpus->lock);
    vcpus->stopping = false;
    pthread_mutex_unlock(&vcpus->lock);
    pthread_cond_broadcast(&vcpus->released);
}

void vcpus_stop(struct vcpus *vcpus)
{
    pthread_mutex_lock(&vcpus->lock);
    for (uint32_t i = 0; i < vcpus->count && !vcpus->stopping; i++) {
        /* The flag catches a thread that is about to enter the guest, the signal one inside. */
        __atomic_store_n(&vcpus->each[i].run->immediate_exit, 1, __ATOMIC_SEQ_CST);
        pthread_kill(vcpus->each[i].thread, KICK_SIGNAL);
    }
    vcpus->stopping = true;
    while (vcpus->parked < vcpus->count)
        pthread_cond_wait(&vcpus->settled, &vcpus->lock);
    pthread_mutex_unlock(&vcpus->lock);
}
