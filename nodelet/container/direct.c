#include "nodelet/container/direct.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/loop/stream.h"
#include "nodelet/container/filter.h"
#include "nodelet/container/identity.h"
#include "nodelet/container/init.h"
#include "nodelet/container/spec.h"

enum {
    NODELET_FD = STDIN_FILENO,
    FIRST_FREE_FD = 4,
};

static bool make_network(pid_t pid, struct error *err)
{
    if (unshare(CLONE_NEWNET) < 0)
        return error_from_errno(err, "make its network namespace");
    return stream_write(NODELET_FD, &pid, sizeof pid, TASK_FOREVER, err);
}

static bool prepare(struct init_plan *plan, struct error *err)
{
    plan->spec = spec_load();
    plan->filter.data = xmalloc(FILTER_SIZE_MAX);
    ssize_t size =
        stream_read_some(NODELET_FD, plan->filter.data, FILTER_SIZE_MAX, TASK_FOREVER, NULL);
    if (size <= 0)
        return error_set(err, ERROR_UNAVAILABLE, "the nodelet sent no system call filter");
    plan->filter.len = (size_t)size;
    plan->listener = fcntl(plan->listener, F_DUPFD_CLOEXEC, FIRST_FREE_FD);
    plan->console = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, FIRST_FREE_FD);
    if (unshare(CLONE_NEWIPC | CLONE_NEWUTS) < 0)
        return error_from_errno(err, "make its namespaces");
    return init_apply_settings(plan->spec, err);
}

/* The copies of the helper's mounts are locked: their flags cannot be taken off, and none can
 * become the root until it is bound anew. */
static bool take_mounts(struct error *err)
{
    return (unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
            mount(SPEC_STAGE "/root", SPEC_STAGE "/root", NULL, MS_BIND, NULL) == 0) ||
           error_from_errno(err, "make its mount namespace");
}

/* `go` brings its pid on the host once it has its ids, and one more byte for the stage. If the
 * helper ends instead, that has said why. */
static _Noreturn void be_first_process(struct init_plan *plan, int go)
{
    struct error err = {0};
    pid_t pid;
    (void)(stream_read(go, &pid, sizeof pid, TASK_FOREVER, NULL) && init_become_root(&err) &&
           make_network(pid, &err) && prepare(plan, &err) &&
           stream_read(go, &(char){0}, 1, TASK_FOREVER, NULL) && take_mounts(&err) &&
           init_become_agent(plan, &err));
    if (err.code != ERROR_NONE)
        fprintf(stderr, "%s\n", err.message);
    _exit(1);
}

bool direct_begin(struct direct *direct, uid_t root, uint32_t memory_mb, int listener,
                  struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_from_errno(err, "make a socket");
    pid_t pid = identity_fork(root, CLONE_NEWPID, err);
    close(pair[pid == 0 ? 0 : 1]);
    if (pid == 0)
        be_first_process(&(struct init_plan){.memory_mb = memory_mb, .listener = listener},
                         pair[1]);
    close(listener);
    *direct = (struct direct){pid < 0 ? -1 : identity_open_namespace(pid, err), pair[0]};
    return direct->users >= 0 && stream_write(direct->go, &pid, sizeof pid, TASK_FOREVER, err);
}

bool direct_finish(const struct direct *direct, struct error *err)
{
    if (!stream_write(direct->go, "", 1, TASK_FOREVER, err))
        return error_prefix(err, "its first process has ended");
    /* The filter may still be there for the first process to read. */
    poll(&(struct pollfd){.fd = NODELET_FD, .events = POLLRDHUP}, 1, -1);
    return true;
}
