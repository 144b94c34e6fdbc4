/* The agent's side of Park, which proto/agent.proto describes. */
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "guest/agent/control/calls.h"
#include "guest/agent/process/spawn.h"
#include "guest/agent/system/oom.h"

enum {
    HOST_TIMEOUT_MS = 30000,
    FDINFO_MAX = 16 << 20,
    SPAWN_PATIENCE_MS = 1000,
};

struct watch {
    int poller, fd;
    struct epoll_event event;
};

struct park {
    /* Ours blocks, so that no task runs while the descriptors are away. */
    int ours, door;
    int stand_in; /* a connection that has ended */
    int32_t *leaving;
    struct watch *watches;
    size_t leaving_count, watch_count;
};

static void park_close(struct park *park)
{
    close_fd(&park->ours);
    close_fd(&park->door);
    close_fd(&park->stand_in);
    free(park->leaving);
    free(park->watches);
}

static bool park_open(struct park *park, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return error_from_errno(err, "make a socket");
    park->stand_in = pair[0];
    close(pair[1]);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_from_errno(err, "make a socket");
    park->ours = pair[0];
    park->door = pair[1];
    return true;
}

/* The listener and its connections have a name, and the agent's own socket pairs have none. */
static bool leads_out(int fd)
{
    struct sockaddr address = {0};
    socklen_t size = sizeof address;
    return fd <= STDERR_FILENO || fd == oom_lent_fd() ||
           (getsockname(fd, &address, &size) == 0 && address.sa_family == AF_UNIX &&
            size > sizeof(sa_family_t));
}

static void replace(int number, int with)
{
    dup3(with, number, number > STDERR_FILENO ? O_CLOEXEC : 0);
}

/* Notes what an epoll instance watches of those. Any other descriptor has no such lines. */
static void find_watches(struct park *park, int poller)
{
    auto_free char *path = xasprintf("/proc/self/fdinfo/%d", poller);
    auto_free char *info = file_read(path, FDINFO_MAX, NULL, NULL);
    for (char *at = info; at && (at = strstr(at, "tfd:"));) {
        struct watch watch = {.poller = poller, .fd = (int)strtol(strchr(at, ':') + 1, &at, 10)};
        watch.event.events = (uint32_t)strtoul(strchr(at, ':') + 1, &at, 16);
        watch.event.data.u64 = strtoull(strchr(at, ':') + 1, &at, 16);
        if (leads_out(watch.fd))
            array_append(park->watches, park->watch_count, watch);
    }
}

static void survey(struct park *park)
{
    auto_closedir DIR *open_fds = opendir("/proc/self/fd");
    int64_t fd;
    for (struct dirent *entry; open_fds && (entry = readdir(open_fds));) {
        if (!text_to_int(entry->d_name, 0, INT32_MAX, &fd))
            continue;
        if (leads_out((int)fd))
            array_append(park->leaving, park->leaving_count, (int32_t)fd);
        else
            find_watches(park, (int)fd);
    }
}

/* epoll would go on watching a file whose descriptor has been replaced. */
static void change_watches(const struct park *park, int operation)
{
    for (size_t i = 0; i < park->watch_count; i++)
        epoll_ctl(park->watches[i].poller, operation, park->watches[i].fd, &park->watches[i].event);
}

static void hand_over(const struct park *park)
{
    for (size_t i = 0; i < park->leaving_count; i++) {
        int32_t number = park->leaving[i];
        if (stream_write_fds(park->ours, &number, sizeof number, &number, 1, TASK_FOREVER, NULL))
            replace(number, park->stand_in);
    }
}

static void take_back(const struct park *park)
{
    for (;;) {
        int32_t number;
        auto_close int fd = -1;
        size_t count = 1;
        if (!stream_read_fds(park->ours, &number, sizeof number, &fd, &count, TASK_FOREVER, NULL) ||
            number == CHANNEL_PARK_END)
            return;
        replace(number, fd);
    }
}

bool call_park(struct call *call, struct error *err)
{
    auto_cleanup(park_close) struct park park = {.ours = -1, .door = -1, .stand_in = -1};
    if (!park_open(&park, err))
        return false;
    Cube__AgentDoor reply = CUBE__AGENT_DOOR__INIT;
    reply.descriptor = park.door;
    int32_t mark;
    if (!call_reply(call, &reply, err) ||
        !task_wait_fd(park.ours, EV_READ, HOST_TIMEOUT_MS * time_scale()) ||
        !stream_read(park.ours, &mark, sizeof mark, TASK_FOREVER, err))
        return false;

    /* Acting as a user made us undumpable, and a restored agent that is cannot be saved again. A
     * starting command shares our memory, and so this setting, and is that user's to trace. */
    for (int i = 0; i < SPAWN_PATIENCE_MS * time_scale() && spawn_is_starting(); i++)
        task_sleep(1);
    if (!spawn_is_starting())
        prctl(PR_SET_DUMPABLE, 1);

    survey(&park);
    change_watches(&park, EPOLL_CTL_DEL);
    hand_over(&park);
    stream_write(park.ours, &mark, sizeof mark, TASK_FOREVER, NULL);
    take_back(&park);
    change_watches(&park, EPOLL_CTL_ADD);
    return true;
}
