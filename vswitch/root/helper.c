#include "vswitch/root/helper.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/stream.h"
#include "common/net/settings.h"
#include "vswitch/datapath/datapath.h"
#include "vswitch/host/frame.h"
#include "vswitch/host/gateway.h"

enum {
    DAEMON_FD = 3
};

struct errand {
    struct root_request request;
    int reply;
};

static bool is_sandbox_link(const char name[IFNAMSIZ])
{
    return memchr(name, '\0', IFNAMSIZ) && text_after(name, LINK_PREFIX) &&
           text_is_name(name, IFNAMSIZ - 1);
}

static bool has_own_network(pid_t pid)
{
    auto_free char *path = xasprintf("/proc/%d/ns/net", pid);
    struct stat ours, theirs;
    return stat("/proc/self/ns/net", &ours) == 0 && stat(path, &theirs) == 0 &&
           ours.st_ino != theirs.st_ino;
}

bool root_helper_permits(const struct root_request *request, struct error *err)
{
    char name[IFNAMSIZ] = "";
    if (request->kind == ROOT_RESET_GUEST)
        if_indextoname(request->port.ifindex, name);
    else if (request->kind == ROOT_CONNECT_LINK)
        memcpy(name, request->link.name, sizeof(name));
    if (!is_sandbox_link(name))
        return error_set(err, ERROR_FORBIDDEN, "that is not a sandbox's link");
    return !request->pid || has_own_network(request->pid) ||
           error_set(err, ERROR_FORBIDDEN, "process %d has ended, or has no network of its own",
                     request->pid);
}

static void connect_link(void *argument)
{
    auto_free struct errand *errand = argument;
    auto_close int reply = errand->reply;
    struct root_request *request = &errand->request;
    struct root_answer answer = {0};
    if (root_helper_permits(request, &answer.outcome) &&
        link_connect(&request->link, request->pid, &answer.outcome))
        answer = (struct root_answer){.ifindex = request->link.ifindex};
    send(reply, &answer, sizeof(answer), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void serve(void *unused)
{
    (void)unused;
    auto_free char *config = paths_in_home("cubicle.conf");
    struct error outcome = {0};
    bool ready = config_load(config, &outcome) && network_settings_load(&outcome) &&
                 datapath_load(&outcome) && gateway_start(&outcome);
    if (ready)
        outcome = (struct error){0};
    if (!stream_write_fds(DAEMON_FD, &outcome, sizeof(outcome), datapath_maps(),
                          ready ? DATAPATH_MAP_COUNT : 0, TASK_FOREVER, NULL) ||
        !ready)
        return;
    for (;;) {
        struct errand errand = {.reply = -1};
        const struct root_request *request = &errand.request;
        if (!stream_read_fds(DAEMON_FD, &errand.request, sizeof(errand.request), &errand.reply,
                             &(size_t){1}, TASK_FOREVER, NULL))
            return;
        if (request->kind == ROOT_CONNECT_LINK) {
            task_start(connect_link, xmemdup(&errand, sizeof(errand)));
            continue;
        }
        close_fd(&errand.reply);
        if (root_helper_permits(request, NULL))
            frame_reset_guest(&request->port, &request->key, &request->flow);
    }
}

int root_helper_main(void)
{
    /* A signal to the whole service is for the daemon, which must not lose us while it stops. */
    static const int ignored[] = {SIGHUP, SIGINT, SIGTERM, SIGPIPE};
    for (size_t i = 0; i < ARRAY_SIZE(ignored); i++)
        signal(ignored[i], SIG_IGN);
    prctl(PR_SET_NAME, "vswitch-root");
    log_init("cube-vswitch");
    if (fcntl(DAEMON_FD, F_SETFL, O_NONBLOCK) < 0) {
        log_error(ROOT_HELPER_OPTION " is for the switch's own use");
        return 2;
    }
    task_run(serve, NULL);
    return 0;
}
