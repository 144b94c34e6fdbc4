#include "common/http/engine/hangup.h"

#include <sys/epoll.h>

#include "common/base/log.h"
#include "common/loop/loop.h"

static int watched = -1;

static void report(int fd, short events, void *unused)
{
    (void)events;
    (void)unused;
    struct epoll_event event;
    while (epoll_wait(fd, &event, 1, 0) == 1) {
        struct hangup *hangup = event.data.ptr;
        hangup_cancel(hangup);
        hangup->notify(hangup->argument);
    }
}

void hangup_watch(struct hangup *hangup, int fd, void (*notify)(void *), void *argument)
{
    static struct event *ready;
    if (hangup->watching)
        return;
    if (!ready && (watched = epoll_create1(EPOLL_CLOEXEC)) >= 0) {
        ready = event_new(loop_base(), watched, EV_READ | EV_PERSIST, report, NULL);
        event_add(ready, NULL);
    }
    struct epoll_event event = {.events = EPOLLRDHUP, .data.ptr = hangup};
    if (epoll_ctl(watched, EPOLL_CTL_ADD, fd, &event) == 0)
        *hangup = (struct hangup){true, fd, notify, argument};
    else
        log_warn("cannot watch for a client's disconnect: %m");
}

void hangup_cancel(struct hangup *hangup)
{
    if (hangup->watching)
        epoll_ctl(watched, EPOLL_CTL_DEL, hangup->fd, NULL);
    hangup->watching = false;
}
