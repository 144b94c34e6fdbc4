/* cube-agent: pid 1 of every sandbox. proto/agent.proto says how it is started. */
#include <fcntl.h>
#include <getopt.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/channel/gvisor.h"
#include "common/loop/loop.h"
#include "common/loop/stream.h"
#include "common/loop/task.h"
#include "guest/agent/control/listener.h"
#include "guest/agent/process/spawn.h"
#include "guest/agent/system/machine.h"
#include "guest/agent/system/network.h"

#define USAGE "usage: cube-agent --listen FD | --socket PATH | --layers DEVICE,... --disk DEVICE"

enum {
    DESCRIPTORS_WANTED = 65536
};

struct arguments {
    const char *layers, *disk, *socket;
    int64_t listener;
};

static bool parse_arguments(int argc, char **argv, struct arguments *arguments, struct error *err)
{
    static const struct option options[] = {
        {"listen", required_argument, NULL, 'l'},
        {"socket", required_argument, NULL, 's'},
        {"layers", required_argument, NULL, 'L'},
        {"disk", required_argument, NULL, 'd'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'L')
            arguments->layers = optarg;
        else if (option == 's')
            arguments->socket = optarg;
        else if (option == 'd')
            arguments->disk = optarg;
        else if (option != 'l' || !text_to_int(optarg, 3, INT32_MAX, &arguments->listener))
            return error_set(err, ERROR_INVALID, USAGE);
    }
    int ways = (arguments->listener >= 0) + !!arguments->socket + !!arguments->layers;
    if (ways != 1 || !arguments->layers != !arguments->disk)
        return error_set(err, ERROR_INVALID, USAGE);
    return getpid() == 1 || error_set(err, ERROR_INVALID, "it runs only as pid 1 of a sandbox");
}

/* A kernel with no console starts init with no descriptors, and ours would take those numbers. */
static bool fill_standard_streams(struct error *err)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/", O_PATH) != fd)
            return error_from_errno(err, "fill descriptor %d", fd);
    return true;
}

/* Commands inherit the result. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit = {DESCRIPTORS_WANTED, DESCRIPTORS_WANTED};
    if (setrlimit(RLIMIT_NOFILE, &limit) == 0 || getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

/* Linux lets no process trace one that has a capability which it lacks. So in a container we alone
 * keep this one, which is of no use in a user namespace, and root cannot get at the host's
 * connections. Call it before there is another thread. */
static bool outrank_root(struct error *err)
{
    return prctl(PR_CAPBSET_DROP, CAP_MKNOD) == 0 || error_from_errno(err, "withhold CAP_MKNOD");
}

static int open_listener(const struct arguments *arguments, struct error *err)
{
    int fd = (int)arguments->listener;
    if (arguments->socket) {
        rmdir(GVISOR_TMP_MARK);
        return stream_listen(arguments->socket, err);
    }
    if (fd < 0)
        return machine_boot(arguments->layers, arguments->disk, err) ? listener_open_vsock(err)
                                                                     : -1;
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 && fcntl(fd, F_SETFL, O_NONBLOCK) == 0)
        return fd;
    error_format_errno(err, "take over descriptor %d", fd);
    return -1;
}

static bool start(int argc, char **argv, struct error *err)
{
    struct arguments arguments = {.listener = -1};
    if (!fill_standard_streams(err) || !parse_arguments(argc, argv, &arguments, err))
        return false;
    if (!arguments.layers && !outrank_root(err))
        return false;
    umask(022);
    raise_descriptor_limit();
    int listener = open_listener(&arguments, err);
    if (listener < 0 || !network_start_loopback(err) || !spawn_init(err))
        return false;
    listener_serve(listener);
    return true;
}

int main(int argc, char **argv)
{
    struct error err;
    log_init("cube-agent");
    if (!start(argc, argv, &err)) {
        log_error("%s", err.message);
        return 1;
    }
    loop_run();
    return 0;
}
