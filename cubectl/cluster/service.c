#include "cubectl/cluster/service.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/daemon.h"
#include "common/loop/process.h"
#include "cubectl/cluster/systemd.h"

enum {
    START_TIMEOUT_MS = 300000,
    STOP_TIMEOUT_MS = 30000,
    NOTICE_NAME_SIZE = 32
};

const char *const service_programs[] = {"cube-scheduler", "cube-vswitch", "cube-nodelet",
                                        "cube-proxy",     "cube-api",     NULL};

/* A socket for a daemon's readiness notice, named in NOTIFY_SOCKET. */
static int listen_for_notice(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    random_hex(address.sun_path + 1, NOTICE_NAME_SIZE);
    auto_free char *name = xasprintf("@%s", address.sun_path + 1);
    setenv("NOTIFY_SOCKET", name, true);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (bind(fd, (struct sockaddr *)&address,
             offsetof(struct sockaddr_un, sun_path) + NOTICE_NAME_SIZE) < 0)
        close_fd(&fd);
    return fd;
}

/* Starts the program and waits for it to be ready or, given an option, to exit with 0. Returns its
 * pid, or -1. A check, the only option that takes a file, leaves no trace in the home. */
static pid_t launch(const char *program, const char *option, const char *file, struct error *err)
{
    auto_free char *path = paths_program(program);
    auto_free char *log_path = file ? xstrdup("/dev/null") : paths_in_home("log/%s.log", program);
    auto_close int log = open(log_path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    auto_close int notices = log < 0 ? -1 : listen_for_notice();
    if (notices < 0) {
        error_format_errno(err, "start %s with its log in %s", program, log_path);
        return -1;
    }
    struct process_options options = {
        .output = log, .errors = log, .directory = "/", .own_session = true};
    pid_t pid = process_start(ARGV(path, option, file), &options, err);
    unsetenv("NOTIFY_SOCKET");
    if (pid < 0)
        return -1;

    auto_close int pidfd = process_open(pid, process_start_time(pid));
    struct pollfd watched[] = {{notices, POLLIN, 0}, {pidfd, POLLIN, 0}};
    if (pidfd >= 0 && poll(watched, 2, (int)(START_TIMEOUT_MS * time_scale())) == 0)
        kill(pid, SIGKILL);
    char notice[ERROR_MESSAGE_MAX] = "";
    if (recv(notices, notice, sizeof(notice) - 1, 0) > 0 && text_equal(notice, "READY=1"))
        return pid;
    int status = 0;
    process_wait(pid, STOP_TIMEOUT_MS * time_scale(), &status);
    const char *cause = text_after(notice, "STATUS=");
    if (cause)
        error_format(err, ERROR_INTERNAL, "%s: %s", program, cause);
    else if (status || !option)
        error_format(err, ERROR_INTERNAL, "%s exited with %d; see %s", program, status, log_path);
    else
        return pid;
    return -1;
}

bool service_check_file(const char *path, struct error *err)
{
    for (size_t i = 0; i < SERVICE_COUNT; i++)
        if (launch(service_programs[i], "--check", path, err) < 0)
            return false;
    return true;
}

bool service_check_all(struct error *err)
{
    auto_free char *settings = paths_in_home("cubicle.conf");
    return !file_exists(settings) || service_check_file(settings, err);
}

bool service_clean(const char *program, struct error *err)
{
    return launch(program, "--clean", NULL, err) > 0;
}

bool service_start(const char *program, struct error *err)
{
    if (systemd_manages_home())
        return systemd_start(program, err);
    pid_t pid = launch(program, NULL, NULL, err);
    auto_free char *path = paths_in_home("run/%s.pid", program);
    auto_free char *text = xasprintf("%d\n", pid);
    return pid > 0 && file_replace_volatile(path, text, strlen(text), 0644, err);
}

bool service_stop(const char *program, struct error *err)
{
    static const int signals[] = {SIGTERM, SIGKILL};
    pid_t pid = daemon_running(program);
    auto_close int pidfd = pid > 0 ? process_open(pid, process_start_time(pid)) : -1;
    bool ended = pidfd < 0;
    for (size_t i = 0; i < ARRAY_SIZE(signals) && !ended; i++) {
        if (!process_signal(pidfd, signals[i]) && errno != ESRCH)
            return error_from_errno(err, "stop %s", program);
        ended = task_wait_fd(pidfd, EV_READ, STOP_TIMEOUT_MS * time_scale());
    }
    auto_free char *path = paths_in_home("run/%s.pid", program);
    if (ended)
        unlink(path);
    return ended || error_set(err, ERROR_TIMEOUT, "%s (pid %d) does not end", program, pid);
}

bool service_stop_each(struct error *err)
{
    bool stopped = true;
    for (size_t i = SERVICE_COUNT; i-- > 0;)
        stopped &= service_stop(service_programs[i], stopped ? err : NULL);
    return stopped;
}
