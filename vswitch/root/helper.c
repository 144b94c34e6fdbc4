#include "vswitch/root/helper.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/account.h"
#include "common/config/paths.h"
#include "common/loop/stream.h"
#include "common/net/settings.h"
#include "vswitch/datapath/datapath.h"
#include "vswitch/datapath/flows.h"
#include "vswitch/host/frame.h"
#include "vswitch/host/gateway.h"

enum {
    DAEMON_FD = 3,
    ID_MAP_SIZE = 64, /* of its first line */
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

/* Whether the process's users are those of one of our containers. */
static bool has_container_ids(int process)
{
    char map[ID_MAP_SIZE] = "", *end = map;
    auto_close int fd = openat(process, "uid_map", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, map, sizeof(map) - 1) <= 0)
        return false;
    unsigned long inside = strtoul(end, &end, 10), outside = strtoul(end, &end, 10);
    return inside == 0 && outside >= ACCOUNT_CONTAINERS_FIRST;
}

static bool is_own_network(int namespace)
{
    struct stat ours, theirs;
    return stat("/proc/self/ns/net", &ours) < 0 || fstat(namespace, &theirs) < 0 ||
           ours.st_ino == theirs.st_ino;
}

/* What is checked and what is used come through one descriptor, since the pid can be reused. */
int root_helper_open_network(pid_t pid, struct error *err)
{
    auto_free char *path = xasprintf("/proc/%d", pid);
    auto_close int process = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_close int namespace = process < 0 ? -1 : openat(process, "ns/net", O_RDONLY | O_CLOEXEC);
    if (namespace >= 0 && !is_own_network(namespace) && has_container_ids(process))
        return take_fd(&namespace);
    error_format(err, ERROR_FORBIDDEN,
                 "process %d has ended, or is not in a container with a network of its own", pid);
    return -1;
}

static bool are_sandbox_flows(const struct root_request *request, struct error *err)
{
    bool ours = request->ended_count <= ARRAY_SIZE(request->ended);
    for (size_t i = 0; ours && i < request->ended_count; i++)
        ours = gateway_range_holds(ntohl(request->ended[i].local));
    return ours || error_set(err, ERROR_FORBIDDEN, "those are not sandboxes' flows");
}

bool root_helper_permits(const struct root_request *request, struct error *err)
{
    if (request->kind == ROOT_UNTRACK)
        return are_sandbox_flows(request, err);
    char name[IFNAMSIZ] = "";
    if (request->kind == ROOT_RESET_GUEST)
        if_indextoname(request->port.ifindex, name);
    else if (request->kind == ROOT_CONNECT_LINK)
        memcpy(name, request->link.name, sizeof(name));
    return is_sandbox_link(name) || error_set(err, ERROR_FORBIDDEN, "that is not a sandbox's link");
}

static bool connect_if_permitted(struct root_request *request, struct error *err)
{
    if (!root_helper_permits(request, err))
        return false;
    auto_close int namespace = request->pid ? root_helper_open_network(request->pid, err) : -1;
    return (!request->pid || namespace >= 0) && link_connect(&request->link, namespace, err);
}

static void connect_link(void *argument)
{
    auto_free struct errand *errand = argument;
    auto_close int reply = errand->reply;
    struct root_request *request = &errand->request;
    struct root_answer answer = {0};
    if (connect_if_permitted(request, &answer.outcome))
        answer = (struct root_answer){.ifindex = request->link.ifindex};
    send(reply, &answer, sizeof(answer), MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* A guest may have begun a flow again since the daemon removed it. */
static void untrack(const struct root_request *request)
{
    static bool warned;
    struct flow_key ended[CONNTRACK_BATCH_MAX];
    size_t count = 0;
    for (size_t i = 0; i < request->ended_count; i++)
        if (!flows_have_on_host(&request->ended[i]))
            ended[count++] = request->ended[i];
    struct error err;
    if (count == 0 || conntrack_remove(ended, count, &err) || warned)
        return;
    log_warn("a sandbox may be able to fill the host's table of connections: %s", err.message);
    warned = true;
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
        if (!root_helper_permits(request, NULL))
            continue;
        if (request->kind == ROOT_UNTRACK)
            untrack(request);
        else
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
