#include "vswitch/root/client.h"

#include <poll.h>
#include <sys/socket.h>

#include "common/base/clock.h"
#include "common/loop/process.h"
#include "common/loop/stream.h"
#include "vswitch/datapath/datapath.h"
#include "vswitch/datapath/flows.h"
#include "vswitch/root/helper.h"

enum {
    TIMEOUT_MS = 60000,
    ROOM_PATIENCE_MS = 100,
};

static struct {
    pid_t pid; /* 0 unless it is meant to be running */
    int fd;
    void (*on_loss)(void);
} helper = {.fd = -1};

static bool make_pair(int pair[2], struct error *err)
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0 ||
           error_from_errno(err, "connect to the switch's root helper");
}

static bool succeeded(const struct error *outcome, struct error *err)
{
    return !outcome->code || error_set(err, outcome->code, "%s", outcome->message);
}

/* It sends nothing more, so a readable connection is a closed one. */
static void watch(void *unused)
{
    (void)unused;
    task_wait_fd(helper.fd, EV_READ, TASK_FOREVER);
    if (helper.pid)
        helper.on_loss();
}

static bool take_maps(struct error *err)
{
    struct error outcome;
    int maps[DATAPATH_MAP_COUNT];
    size_t count = ARRAY_SIZE(maps);
    if (!stream_read_fds(helper.fd, &outcome, sizeof(outcome), maps, &count,
                         TIMEOUT_MS * time_scale(), err))
        return error_prefix(err, "start the switch's root helper");
    return succeeded(&outcome, err) && datapath_adopt(maps, err);
}

bool root_start(void (*on_loss)(void), struct error *err)
{
    int pair[2];
    if (!make_pair(pair, err))
        return false;
    const struct process_options options = {
        .errors = STDERR_FILENO, .fds = &pair[1], .fd_count = 1};
    pid_t pid = process_start(ARGV("/proc/self/exe", ROOT_HELPER_OPTION), &options, err);
    close(pair[1]);
    helper.fd = pair[0];
    helper.pid = MAX(pid, 0);
    helper.on_loss = on_loss;
    if (pid < 0 || !take_maps(err)) {
        root_stop();
        return false;
    }
    task_start(watch, NULL);
    return true;
}

void root_stop(void)
{
    pid_t pid = helper.pid;
    helper.pid = 0;
    shutdown(helper.fd, SHUT_RDWR);
    if (pid)
        process_wait(pid, TIMEOUT_MS * time_scale(), NULL);
}

bool root_connect_link(struct link *link, pid_t pid, struct error *err)
{
    int pair[2];
    if (!make_pair(pair, err))
        return false;
    auto_close int reply = pair[0];
    const struct root_request request = {ROOT_CONNECT_LINK, .link = *link, .pid = pid};
    int64_t timeout_ms = TIMEOUT_MS * time_scale();
    bool asked =
        stream_write_fds(helper.fd, &request, sizeof(request), &pair[1], 1, timeout_ms, err);
    close(pair[1]);
    struct root_answer answer;
    if (!asked || !stream_read(reply, &answer, sizeof(answer), timeout_ms, err))
        return error_prefix(err, "ask the switch's root helper");
    link->ifindex = answer.ifindex;
    return succeeded(&answer.outcome, err);
}

static void tell(const struct root_request *request)
{
    struct pollfd room = {.fd = helper.fd, .events = POLLOUT};
    while (send(helper.fd, request, sizeof(*request), MSG_NOSIGNAL) < 0 && errno == EAGAIN &&
           poll(&room, 1, ROOM_PATIENCE_MS) > 0)
        continue;
}

/* One that is lost is sent by the eBPF program, when the guest next uses the connection. */
void root_reset_guest(const struct port_state *port, const struct flow_key *key,
                      const struct flow *flow)
{
    tell(&(struct root_request){ROOT_RESET_GUEST, .port = *port, .key = *key, .flow = *flow});
}

static struct root_request untracking = {.kind = ROOT_UNTRACK};

void root_flush(void)
{
    if (untracking.ended_count > 0)
        tell(&untracking);
    untracking.ended_count = 0;
}

bool root_remove_flow(const struct flow_key *key, struct flow *flow)
{
    if (!flows_remove(key, flow))
        return false;
    untracking.ended[untracking.ended_count++] = flow_on_host(key, flow);
    if (untracking.ended_count == ARRAY_SIZE(untracking.ended))
        root_flush();
    return true;
}
