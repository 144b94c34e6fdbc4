#include "guest/agent/process/spawn.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/loop/loop.h"
#include "common/loop/task.h"
#include "guest/agent/system/affinity.h"

/* Makes the kernel pick any command before the agent when memory runs out, whatever their sizes. */
#define COMMAND_OOM_SCORE "1000"

enum {
    CHILD_STACK_SIZE = 32 << 10
};

struct waiter {
    LIST_ENTRY(waiter) link;
    pid_t pid; /* stored by the kernel before the child runs, so that no exit is missed */
    bool starting, exited;
    int status;
    spawn_exit_handler *on_exit;
    void *context;
};

struct launch {
    const struct spawn_request *request;
    struct waiter *waiter;
    int ours[3], theirs[3];
    char program[PATH_MAX];
    /* Set by the child, which shares our memory until it executes. */
    const char *failed_action, *failed_subject;
    int failed_errno;
};

static LIST_HEAD(, waiter) waiters;

static void deliver(void *argument)
{
    auto_free struct waiter *waiter = argument;
    LIST_REMOVE(waiter, link);
    waiter->on_exit(waiter->status, waiter->context);
}

static struct waiter *find_waiter(pid_t pid)
{
    struct waiter *waiter;
    LIST_FOREACH (waiter, &waiters, link)
        if (!waiter->exited && __atomic_load_n(&waiter->pid, __ATOMIC_RELAXED) == pid)
            return waiter;
    return NULL;
}

static void reap(evutil_socket_t signals, short events, void *unused)
{
    (void)events, (void)unused;
    struct signalfd_siginfo info;
    if (read(signals, &info, sizeof(info)) < 0)
        return;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct waiter *waiter = find_waiter(pid);
        if (!waiter)
            continue;
        waiter->exited = true;
        waiter->status = status;
        if (!waiter->starting)
            deliver(waiter);
    }
}

bool spawn_init(struct error *err)
{
    /* To be heard among a thousand busy processes. For a container only the host can do this. */
    setpriority(PRIO_PROCESS, 0, PRIO_MIN);

    /* Blocked rather than handled or ignored: a child then has only its mask to reset. */
    sigset_t blocked, wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    blocked = wanted;
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    int signals = signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC);
    if (signals < 0)
        return error_from_errno(err, "watch for children");
    event_add(event_new(loop_base(), signals, EV_READ | EV_PERSIST, reap, NULL), NULL);
    return true;
}

static int child_failed(struct launch *launch, const char *action, const char *subject)
{
    launch->failed_errno = errno;
    launch->failed_action = action;
    launch->failed_subject = subject;
    return 127;
}

static void prefer_as_oom_victim(void)
{
    auto_close int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd >= 0 && write(fd, COMMAND_OOM_SCORE, strlen(COMMAND_OOM_SCORE)) < 0)
        return; /* A preference, which is no reason to refuse the command. */
}

/* Runs in the agent's memory, so it takes no lock and allocates nothing. The C library's setuid
 * would change every thread of the agent, hence the bare system calls. */
static int run_child(void *argument)
{
    struct launch *launch = argument;
    const struct spawn_request *request = launch->request;
    const struct account *account = request->account;

    setsid();
    for (int fd = 0; fd < 3; fd++)
        if (dup2(launch->theirs[fd], fd) < 0)
            return child_failed(launch, "connect the streams of", launch->program);
    if (request->terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)
        return child_failed(launch, "give a terminal to", launch->program);
    prefer_as_oom_victim();
    /* Until execve drops them, its capabilities keep the user from tracing it into the agent. */
    if (prctl(PR_SET_KEEPCAPS, 1) < 0 ||
        syscall(SYS_setgroups, account->group_count, account->groups) < 0 ||
        syscall(SYS_setgid, account->gid) < 0 || syscall(SYS_setuid, account->uid) < 0)
        return child_failed(launch, "become the user", account->name);
    if (chdir(request->directory) < 0)
        return child_failed(launch, "enter the cwd", request->directory);

    if (getpriority(PRIO_PROCESS, 0) < 0)
        setpriority(PRIO_PROCESS, 0, 0);
    affinity_widen();
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execve(launch->program, request->argv, request->environment->entries);
    if (errno == ENOENT && text_equal(launch->program, "/bin/bash")) {
        /* BusyBox goes by the name that it is called. */
        ((char **)request->argv)[0] = "/bin/sh";
        execve("/bin/sh", request->argv, request->environment->entries);
    }
    return child_failed(launch, "start", launch->program);
}

static bool find_program(struct launch *launch, struct error *err)
{
    const char *name = launch->request->argv[0];
    if (strchr(name, '/'))
        return text_copy(launch->program, PATH_MAX, name) ||
               error_set(err, ERROR_INVALID, "the program's path is too long");
    const char *search = environment_get(launch->request->environment, "PATH");
    for (size_t length; search && *search; search += length + (search[length] == ':')) {
        struct stat status;
        length = strcspn(search, ":");
        if (*search == '/' &&
            text_format(launch->program, PATH_MAX, "%.*s/%s", (int)length, search, name) &&
            stat(launch->program, &status) == 0 && S_ISREG(status.st_mode) && status.st_mode & 0111)
            return true;
    }
    return error_set(err, ERROR_INVALID, "cannot start '%s': no such program in PATH", name);
}

static int open_slave(int master)
{
    int flags = O_RDWR | O_NOCTTY | O_CLOEXEC, slave = ioctl(master, TIOCGPTPEER, flags);
    unsigned number;
    /* gVisor opens it only by name. */
    if (slave >= 0 || errno != ENOTTY || ioctl(master, TIOCGPTN, &number) < 0)
        return slave;
    auto_free char *path = xasprintf("/dev/pts/%u", number);
    return open(path, flags | O_NOFOLLOW);
}

static bool open_terminal(struct launch *launch)
{
    int unlock = 0;
    int master = launch->ours[0] = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (master < 0 || ioctl(master, TIOCSPTLCK, &unlock) < 0 ||
        ioctl(master, TIOCSWINSZ, launch->request->terminal) < 0)
        return false;
    int slave = launch->theirs[0] = open_slave(master);
    return slave >= 0 && fchown(slave, launch->request->account->uid, (gid_t)-1) == 0 &&
           (launch->theirs[1] = fcntl(slave, F_DUPFD_CLOEXEC, 0)) >= 0 &&
           (launch->theirs[2] = fcntl(slave, F_DUPFD_CLOEXEC, 0)) >= 0 &&
           (launch->ours[1] = fcntl(master, F_DUPFD_CLOEXEC, 0)) >= 0;
}

/* Opening /dev/stdout opens the pipe anew, which only its owner may. */
static bool make_pipe_for(const struct account *account, int ends[2])
{
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    if (fchown(ends[0], account->uid, account->gid) == 0)
        return true;
    /* gVisor's pipes keep their maker as owner. The bare call changes this thread alone. */
    close(ends[0]);
    close(ends[1]);
    bool made = syscall(SYS_setresuid, -1, account->uid, -1) == 0 && pipe2(ends, O_CLOEXEC) == 0;
    if (syscall(SYS_setresuid, -1, 0, -1) < 0)
        abort();
    return made;
}

static bool open_pipe(struct launch *launch, int stream)
{
    int ends[2];
    if (!make_pipe_for(launch->request->account, ends))
        return false;
    launch->ours[stream] = ends[stream == STDIN_FILENO];
    launch->theirs[stream] = ends[stream != STDIN_FILENO];
    return fcntl(launch->ours[stream], F_SETFL, O_NONBLOCK) == 0;
}

static bool open_socket(struct launch *launch)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    launch->ours[0] = ends[0];
    launch->theirs[0] = ends[1];
    return fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0 &&
           (launch->theirs[1] = fcntl(ends[1], F_DUPFD_CLOEXEC, 0)) >= 0;
}

static bool open_streams(struct launch *launch)
{
    if (launch->request->socket)
        return open_socket(launch) && open_pipe(launch, STDERR_FILENO);
    if (launch->request->terminal)
        return open_terminal(launch);
    if (!launch->request->input)
        launch->theirs[0] = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return (launch->request->input ? open_pipe(launch, STDIN_FILENO) : launch->theirs[0] >= 0) &&
           open_pipe(launch, STDOUT_FILENO) && open_pipe(launch, STDERR_FILENO);
}

/* Off the loop, since finding and loading a program can wait on a slow or stuck file system. */
static bool launch_child(void *argument, struct error *err)
{
    struct launch *launch = argument;
    if (!find_program(launch, err))
        return false;
    if (!open_streams(launch))
        return error_from_errno(err, "open the streams of '%s'", launch->program);

    _Alignas(16) char stack[CHILD_STACK_SIZE];
    if (clone(run_child, stack + sizeof(stack),
              CLONE_VM | CLONE_VFORK | CLONE_PARENT_SETTID | SIGCHLD, launch,
              &launch->waiter->pid) < 0)
        return error_set(err, ERROR_QUOTA, "cannot start '%s': %s", launch->program,
                         errno == EAGAIN ? "the sandbox has too many processes" : strerror(errno));
    if (!launch->failed_action)
        return true;
    if (launch->failed_errno == ENOENT && launch->failed_subject == launch->request->directory)
        return error_set(err, ERROR_INVALID, "cwd '%s' does not exist", launch->failed_subject);
    return error_set(err, ERROR_INVALID, "cannot %s '%s': %s", launch->failed_action,
                     launch->failed_subject, strerror(launch->failed_errno));
}

bool spawn(const struct spawn_request *request, struct child *child, spawn_exit_handler *on_exit,
           void *context, struct error *err)
{
    struct waiter *waiter = xnew(struct waiter);
    *waiter = (struct waiter){.starting = true, .on_exit = on_exit, .context = context};
    LIST_INSERT_HEAD(&waiters, waiter, link);

    struct launch launch = {request, waiter, .ours = {-1, -1, -1}, .theirs = {-1, -1, -1}};
    bool started = task_offload(launch_child, &launch, err);
    for (size_t i = 0; i < 3; i++) {
        close_fd(&launch.theirs[i]);
        if (!started)
            close_fd(&launch.ours[i]);
    }
    if (!started) {
        LIST_REMOVE(waiter, link);
        free(waiter);
        return false;
    }
    *child = (struct child){waiter->pid, launch.ours[0], launch.ours[1], launch.ours[2]};
    waiter->starting = false;
    if (waiter->exited)
        loop_post(deliver, waiter);
    return true;
}

bool spawn_is_starting(void)
{
    const struct waiter *waiter;
    LIST_FOREACH (waiter, &waiters, link)
        if (waiter->starting)
            return true;
    return false;
}
