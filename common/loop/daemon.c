#include "common/loop/daemon.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/cluster/settings.h"
#include "common/config/config.h"
#include "common/config/layout.h"
#include "common/config/paths.h"
#include "common/loop/fiber.h"
#include "common/loop/loop.h"
#include "common/loop/stream.h"
#include "common/loop/task.h"

enum {
    SHRINK_MS = 30000
};

static struct {
    const struct daemon *daemon;
    char *notify_socket;
    bool cleaning, stopping;
    struct task_mutex phase; /* start, reload and stop never overlap */
    int status;
} self;

static void notify(const char *state)
{
    const char *path = self.notify_socket;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!path || !text_copy(address.sun_path, sizeof(address.sun_path), path))
        return;
    if (*path == '@')
        address.sun_path[0] = '\0';
    auto_close int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
}

static void fail(const struct error *err)
{
    char state[ERROR_MESSAGE_MAX + 8];
    text_format(state, sizeof(state), "STATUS=%s", err->message);
    log_error("%s", err->message);
    notify(state);
    self.status = 1;
}

static void start(void *unused)
{
    (void)unused;
    task_mutex_hold(&self.phase);
    struct error err = {0};
    bool (*step)(struct error *) = self.cleaning ? self.daemon->clean : self.daemon->start;
    if (step && !step(&err))
        fail(&err);
    if (self.cleaning || self.status) {
        loop_stop();
        return;
    }
    log_info("ready");
    notify("READY=1");
}

static void reload(void *unused)
{
    (void)unused;
    task_mutex_hold(&self.phase);
    self.daemon->reload();
}

static void stop(void *unused)
{
    (void)unused;
    task_mutex_hold(&self.phase);
    log_info("stopping");
    if (self.daemon->stop)
        self.daemon->stop();
    loop_stop();
}

/* Or a daemon would stay as large as it was at its busiest: free() returns only a heap's end. */
static void shrink(void *unused)
{
    (void)unused;
    for (;;) {
        task_sleep(SHRINK_MS);
        fiber_free_spares();
        malloc_trim(0);
    }
}

static void on_signal(int number, short events, void *unused)
{
    (void)events, (void)unused;
    if (number == SIGHUP) {
        if (self.daemon->reload)
            task_start(reload, NULL);
    } else if (!self.stopping) {
        self.stopping = true;
        task_start(stop, NULL);
    }
}

/* A record lock, since it names its holder and no child inherits it. */
static bool lock_home(struct error *err)
{
    auto_free char *run = paths_in_home("run");
    auto_free char *path = paths_in_home("run/%s.lock", self.daemon->name);
    if (!folder_make(paths_home(), 0711, err) || !folder_make(run, 0711, err))
        return false;
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_from_errno(err, "open %s", path);
    if (fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0)
        return error_set(err, ERROR_CONFLICT, "another %s is using %s", self.daemon->name,
                         paths_home());
    return true;
}

static bool stay_root(const struct error *cause)
{
    log_warn("running as root, since %s", cause->message);
    return true;
}

bool daemon_leave_root(struct error *err)
{
    struct error cause;
    if (geteuid() != 0)
        return true;
    return account_can_reach(paths_home(), &cause)
               ? account_enter(account_of_program(self.daemon->name), err)
               : stay_root(&cause);
}

/* systemd starts a daemon in its account. Started by root, it enters the account itself. */
static bool enter_home(struct error *err)
{
    enum account account = account_of_program(self.daemon->name);
    if (geteuid() != 0 || account == ACCOUNT_ROOT)
        return lock_home(err);
    /* systemd has run --prepare, and then lets such a daemon change no owner. */
    if (self.daemon->starts_as_root)
        return (prctl(PR_CAPBSET_READ, CAP_CHOWN) != 1 || layout_prepare(account, err)) &&
               lock_home(err);
    if (!layout_prepare(account, err) || !lock_home(err))
        return false;
    if (!account_can_reach(paths_cache(), NULL))
        paths_hold_cache();
    struct error cause;
    auto_free char *templates = xasprintf("%s/templates", paths_cache());
    return account_can_enter(paths_cache(), &cause) && account_can_enter(templates, &cause)
               ? daemon_leave_root(err)
               : stay_root(&cause);
}

pid_t daemon_running(const char *name)
{
    auto_free char *path = paths_in_home("run/%s.lock", name);
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct flock lock = {.l_type = F_WRLCK};
    return fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

static void prepare_process(void)
{
    static const int handled[] = {SIGTERM, SIGINT, SIGHUP};
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    stream_expect_crowds();
    fiber_measure_room();
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < ARRAY_SIZE(handled); i++)
        event_add(evsignal_new(loop_base(), handled[i], on_signal, NULL), NULL);
}

int daemon_main(const struct daemon *daemon, int argc, char **argv)
{
    self.daemon = daemon;
    bool names_file = argc == 3 && text_equal(argv[1], "--check");
    const char *option = argc == 2 || names_file ? argv[1] : "";
    bool checking = text_equal(option, "--check"), helping = text_equal(option, "--help");
    bool preparing = text_equal(option, "--prepare");
    self.cleaning = text_equal(option, "--clean");
    if (text_equal(option, "--version")) {
        printf("%s " CUBE_VERSION "\n", daemon->name);
        return 0;
    }
    if (text_equal(option, "--wanted"))
        return !cluster_runs(daemon->name);
    if (argc > 1 && !checking && !preparing && !self.cleaning) {
        fprintf(helping ? stdout : stderr,
                "usage: %s [--check [FILE] | --prepare | --clean | --wanted | --version]\n\n%s\n"
                "It reads $CUBE_HOME/cubicle.conf and logs to standard error.\n\n"
                "  --check    read the settings, or those in FILE, and exit\n"
                "  --prepare  the same, and as root give its account the files that it needs\n"
                "  --clean    remove what it left running or set up on this machine, and exit\n"
                "  --wanted   exit with 0 if this machine has its role, and else with 1\n",
                daemon->name, daemon->summary);
        return helping ? 0 : 2;
    }

    /* malloc_trim leaves the end of every heap but the first, and threads would each get one. */
    mallopt(M_ARENA_MAX, 1);
    log_init(daemon->name);
    /* It is not for our children: an OCI runtime would hand it to the sandbox. */
    const char *notify_socket = getenv("NOTIFY_SOCKET");
    self.notify_socket = notify_socket ? xstrdup(notify_socket) : NULL;
    unsetenv("NOTIFY_SOCKET");
    struct error err = {0};
    auto_free char *settings = names_file ? xstrdup(argv[2]) : paths_in_home("cubicle.conf");
    bool serving = !checking && !preparing;
    if (!config_load(settings, &err) || (serving && !enter_home(&err)) ||
        (daemon->configure && !daemon->configure(&err)) ||
        (preparing && !layout_prepare(account_of_program(daemon->name), &err))) {
        fail(&err);
    } else if (serving) {
        prepare_process();
        task_start(start, NULL);
        task_start(shrink, NULL);
        loop_run();
    }
    return self.status;
}
