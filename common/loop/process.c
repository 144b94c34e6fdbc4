#include "common/loop/process.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"

#define OUTPUT_MAX (16 * MIB)

enum {
    TAIL_MAX = 700,
    STANDARD_FDS = 3,
    STAT_FIELDS_TO_START_TIME = 19
};

static int source_fd(const struct process_options *options, int target)
{
    const int standard[] = {options->input, options->output, options->errors};
    if (target >= STANDARD_FDS)
        return options->fds[target - STANDARD_FDS];
    return standard[target] > 0 ? standard[target] : -1;
}

/* The first number from `from` on that is no source. A low one, since with few descriptors left the
 * sources are just under the limit. */
static int number_aside(const struct process_options *options, int count, int from)
{
    for (int i = 0; i < count; i++) {
        if (source_fd(options, i) == from) {
            from++;
            i = -1;
        }
    }
    return from;
}

static void arrange_fds(posix_spawn_file_actions_t *actions, const struct process_options *options)
{
    /* A source may have the number of another's target, so all are first moved out of the way. */
    int count = STANDARD_FDS + (int)options->fd_count;
    for (int i = 0, aside = count - 1; i < count; i++) {
        aside = number_aside(options, count, aside + 1);
        if (source_fd(options, i) >= 0)
            posix_spawn_file_actions_adddup2(actions, source_fd(options, i), aside);
    }
    for (int i = 0, aside = count - 1; i < count; i++) {
        aside = number_aside(options, count, aside + 1);
        if (source_fd(options, i) >= 0)
            posix_spawn_file_actions_adddup2(actions, aside, i);
        else
            posix_spawn_file_actions_addopen(actions, i, "/dev/null", O_RDWR, 0);
    }
    posix_spawn_file_actions_addclosefrom_np(actions, count);
}

static pid_t spawn(const char *const *argv, const struct process_options *options,
                   struct error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    arrange_fds(&actions, options);
    if (options->directory)
        posix_spawn_file_actions_addchdir_np(&actions, options->directory);

    posix_spawnattr_t attributes;
    sigset_t signals;
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              (options->own_session ? POSIX_SPAWN_SETSID : 0));
    pid_t pid;
    int failure =
        posix_spawnp(&pid, argv[0], &actions, &attributes, (char *const *)argv,
                     options->environment ? (char *const *)options->environment : environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (!failure)
        return pid;
    errno = failure;
    error_format_errno(err, "run %s", argv[0]);
    return -1;
}

struct spawning {
    const char *const *argv;
    const struct process_options *options;
    struct error *err;
    pid_t pid;
};

/* For a thread of its own, since all of that thread's later children would go there too. */
static void *spawn_apart(void *argument)
{
    struct spawning *job = argument;
    if (unshare(CLONE_NEWPID) < 0)
        error_format_errno(job->err, "make a pid namespace for %s", job->argv[0]);
    else
        job->pid = spawn(job->argv, job->options, job->err);
    return NULL;
}

pid_t process_start(const char *const *argv, const struct process_options *options,
                    struct error *err)
{
    static const struct process_options defaults;
    if (!options || !options->own_pids)
        return spawn(argv, options ? options : &defaults, err);
    struct spawning job = {argv, options, err, -1};
    pthread_t thread;
    errno = pthread_create(&thread, NULL, spawn_apart, &job);
    if (errno)
        error_format_errno(err, "run %s", argv[0]);
    else
        pthread_join(thread, NULL);
    return job.pid;
}

static int open_pidfd(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

bool process_wait(pid_t pid, int64_t timeout_ms, int *status)
{
    int64_t deadline = deadline_after(timeout_ms);
    auto_close int pidfd = open_pidfd(pid);
    int raw = 0;
    pid_t reaped;
    while ((reaped = waitpid(pid, &raw, WNOHANG)) == 0) {
        if (deadline_left(deadline) == 0)
            return false;
        /* Out of descriptors, there is no pidfd to wait on. */
        task_wait_fd(pidfd, pidfd < 0 ? 0 : EV_READ, pidfd < 0 ? 10 : deadline_left(deadline));
    }
    if (status)
        *status = reaped < 0 ? 255 : WIFSIGNALED(raw) ? 128 + WTERMSIG(raw) : WEXITSTATUS(raw);
    return true;
}

/* What a child wrote to one pipe: all of it, or only the end. */
struct capture {
    int reader, writer;
    char *text;
    size_t length;
    bool whole;
};

static void capture_close(struct capture *capture)
{
    close_fd(&capture->reader);
    close_fd(&capture->writer);
    free(capture->text);
}

static bool watch(int poller, int fd)
{
    return epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

/* We keep the write end open too, so the pipe never reads as ended; the child's exit ends it. */
static bool capture_open(struct capture *capture, int poller)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    capture->reader = ends[0];
    capture->writer = ends[1];
    capture->text = xstrdup("");
    return fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0 && watch(poller, ends[0]);
}

static void capture_read(struct capture *capture)
{
    const size_t pipe_size = 64 * KIB;
    capture->text = xreallocarray(capture->text, capture->length + pipe_size + 1, 1);
    ssize_t count = read(capture->reader, capture->text + capture->length, pipe_size);
    capture->length += (size_t)MAX(count, 0);
    if (!capture->whole && capture->length > TAIL_MAX) {
        memmove(capture->text, capture->text + capture->length - TAIL_MAX, TAIL_MAX);
        capture->length = TAIL_MAX;
    }
    capture->text[capture->length] = '\0';
}

bool process_run(const char *const *argv, const struct process_options *options, int64_t timeout_ms,
                 char **output, struct error *err)
{
    auto_cleanup(capture_close) struct capture out = {.reader = -1, .writer = -1, .whole = true};
    auto_cleanup(capture_close) struct capture tail = {.reader = -1, .writer = -1};
    auto_close int poller = epoll_create1(EPOLL_CLOEXEC);
    if (poller < 0 || !capture_open(&tail, poller) || (output && !capture_open(&out, poller)))
        return error_from_errno(err, "run %s", argv[0]);
    struct process_options piped = options ? *options : (struct process_options){0};
    piped.output = output ? out.writer : piped.output ? piped.output : tail.writer;
    piped.errors = piped.errors ? piped.errors : tail.writer;
    pid_t pid = process_start(argv, &piped, err);
    if (pid < 0)
        return false;

    auto_close int pidfd = open_pidfd(pid);
    bool watched = pidfd >= 0 && watch(poller, pidfd), ended = false;
    int64_t deadline = deadline_after(timeout_ms);
    int status = 0;
    while (!ended && out.length <= OUTPUT_MAX && deadline_left(deadline) != 0) {
        task_wait_fd(poller, EV_READ, watched ? deadline_left(deadline) : 10);
        ended = process_wait(pid, 0, &status);
        capture_read(&tail);
        if (output)
            capture_read(&out);
    }
    if (!ended) {
        kill(piped.own_session ? -pid : pid, SIGKILL);
        process_wait(pid, TASK_FOREVER, &status);
    }
    if (out.length > OUTPUT_MAX)
        return error_set(err, ERROR_TOO_LARGE, "%s printed more than 16 MiB", argv[0]);
    if (!ended)
        return error_set(err, ERROR_TIMEOUT, "%s timed out: %s", argv[0], text_trim(tail.text));
    if (status != 0)
        return error_set(err, ERROR_INTERNAL, "%s exited with %d: %s", argv[0], status,
                         text_trim(tail.text));
    if (output)
        *output = take_pointer(&out.text);
    return true;
}

bool process_available(const char *program)
{
    if (strchr(program, '/'))
        return access(program, X_OK) == 0;
    const char *path = getenv("PATH");
    auto_free char *folders = xstrdup(path ? path : "/bin:/usr/bin");
    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        auto_free char *candidate = xasprintf("%s/%s", folder, program);
        if (access(candidate, X_OK) == 0)
            return true;
    }
    return false;
}

uint64_t process_start_time(pid_t pid)
{
    auto_free char *path = xasprintf("/proc/%d/stat", pid);
    auto_free char *stat = file_read(path, 4096, NULL, NULL);
    /* The name, in brackets, may hold anything; the state follows it. */
    const char *field = stat ? strrchr(stat, ')') : NULL;
    if (!field || !field[1] || field[2] == 'Z' || field[2] == 'X')
        return 0;
    for (int i = 0; field && i <= STAT_FIELDS_TO_START_TIME; i++)
        field = strchr(field + 1, ' ');
    return field ? strtoull(field, NULL, 10) : 0;
}

int process_open(pid_t pid, uint64_t start_time)
{
    int pidfd = open_pidfd(pid);
    if (!start_time || process_start_time(pid) != start_time)
        close_fd(&pidfd);
    return pidfd;
}

bool process_signal(int pidfd, int signal)
{
    return syscall(SYS_pidfd_send_signal, pidfd, signal, NULL, 0) == 0;
}
