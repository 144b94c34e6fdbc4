#include "nodelet/rootless/backend.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/stream.h"
#include "nodelet/container/filter.h"
#include "nodelet/container/helper.h"
#include "nodelet/container/identity.h"
#include "nodelet/container/init.h"
#include "nodelet/container/spec.h"
#include "nodelet/machine/cgroup.h"
#include "nodelet/network/network.h"
#include "nodelet/rootless/stage.h"

enum {
    SETUP_TIMEOUT_MS = 60000,
    NAMESPACES =
        CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS,
};

uid_t rootless_root_id(void)
{
    /* For root: the range after the node's containers' and its volume servers'. */
    return identity_root(IDENTITY_SLOTS + 1);
}

static bool make_own_folder(const char *path, mode_t mode, struct error *err)
{
    uid_t root = rootless_root_id();
    if (mkdir(path, mode) < 0 && errno == EEXIST)
        return true;
    return chown(path, root, root) == 0 || error_from_errno(err, "make %s", path);
}

/* The first process reports a failure, or else closes its end by becoming the agent. */
static bool await_setup(int report, struct error *err)
{
    struct error cause = {0};
    ssize_t size =
        stream_read_some(report, &cause, sizeof(cause), SETUP_TIMEOUT_MS * time_scale(), err);
    return size == 0 || (size > 0 && error_set(err, cause.code, "%s", cause.message));
}

/* `parent` brings one byte once the process has its ids. */
static _Noreturn void be_first_process(const struct init_plan *plan, struct stage *stage,
                                       int parent)
{
    struct error err = {.code = ERROR_CANCELLED};
    char go;
    (void)(stage_open(stage, &err) && fcntl(parent, F_SETFL, 0) == 0 && read(parent, &go, 1) == 1 &&
           init_become_root(&err) && init_apply_settings(plan->spec, &err) &&
           stage_lay_out(stage, &err) && init_become_agent(plan, &err));
    (void)!write(parent, &err, sizeof(err));
    _exit(1);
}

static bool launch(struct machine *machine, const struct init_plan *plan, struct stage *stage,
                   struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return error_from_errno(err, "make a socket pair");
    auto_close int ours = pair[0];
    /* As fork does. The child may allocate, since no worker has anything to do meanwhile. */
    pid_t pid = (pid_t)syscall(SYS_clone, NAMESPACES | SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid == 0)
        be_first_process(plan, stage, pair[1]);
    close_fd(&pair[1]);
    if (pid < 0 && errno == ENOSPC)
        return error_set(err, ERROR_UNSUPPORTED,
                         "no more namespaces may be made; raise the limits in /proc/sys/user");
    if (pid < 0)
        return error_from_errno(err, "make its namespaces");
    return machine_set_process(machine, pid, err) && identity_give(pid, rootless_root_id(), err) &&
           cgroup_enter(machine->cgroup, pid, err) &&
           stream_write(ours, "", 1, TASK_FOREVER, err) && await_setup(ours, err);
}

/* Returns the end to write to. A pipe cannot fill the disk, and one with no name shows no path. */
static int open_console(struct machine *machine, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_NONBLOCK | O_CLOEXEC) < 0) {
        error_format_errno(err, "make its console");
        return -1;
    }
    machine->backend_state = xmemdup(&ends[0], sizeof(int));
    free(machine->console);
    machine->console = xasprintf("/proc/self/fd/%d", ends[0]);
    return ends[1];
}

static void release(struct machine *machine)
{
    auto_free int *console = take_pointer(&machine->backend_state);
    if (console)
        close(*console);
}

static const char *within_home(const char *path)
{
    const char *rest = text_after(path, paths_home());
    return rest && *rest == '/' ? rest + 1 : path;
}

static bool start(struct machine *machine, const struct machine_source *source, struct error *err)
{
    const char *kept = container_of(source, struct rootless_source, source)->changes;
    auto_free char *upper = xasprintf("%s/upper", kept ? kept : machine->folder);
    auto_free char *work = xasprintf("%s/work", kept ? kept : machine->folder);
    auto_json json_t *spec = spec_load();
    auto_message Cube__StoredFilter *filter = filter_load(err);
    if (!filter || (!machine->resources.disk_mb &&
                    !(make_own_folder(upper, 0755, err) && make_own_folder(work, 0700, err))))
        return false;
    auto_free char *program = paths_program("cube-agent");
    auto_close int agent = open_tree(AT_FDCWD, program, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (agent < 0 || chdir(paths_home()) < 0)
        return error_from_errno(err, "open %s", agent < 0 ? program : paths_home());
    auto_close int console = open_console(machine, err);
    auto_close int listener = console < 0 ? -1 : stream_listen(machine->channel, err);
    struct init_plan plan = {
        .spec = spec,
        .filter = filter->code,
        .memory_mb = machine->resources.memory_mb,
        .listener = listener,
        .console = console,
    };
    struct stage stage = {
        .agent = agent,
        .lower = within_home(source->layers[0]),
        .upper = within_home(upper),
        .work = within_home(work),
        .durable = kept != NULL,
        .disk_mb = machine->resources.disk_mb,
    };
    return listener >= 0 && launch(machine, &plan, &stage, err) &&
           network_add_veth(machine->id, machine->pid, err);
}

const struct backend backend_rootless = {
    .name = "container",
    .shares_kernel = true,
    .start = start,
    .release = release,
    .mount = helper_mount,
};
