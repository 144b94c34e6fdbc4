/* The child's side of a door. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/loop/fiber.h"
#include "common/loop/loop.h"
#include "common/loop/stream.h"
#include "common/tls/session.h"
#include "nodelet/door/door.h"

enum {
    NEWS_SIZE_MAX = 64 << 20
};

static bool is_nodelets_child(struct error *err)
{
    struct ucred maker;
    return (getsockopt(DOOR_NEWS_FD, SOL_SOCKET, SO_PEERCRED, &maker,
                       &(socklen_t){sizeof(maker)}) == 0 &&
            maker.pid == getppid()) ||
           error_set(err, ERROR_INVALID, DOOR_OPTION " is for the nodelet's own use");
}

/* Does all that needs a file. */
static void prepare(void)
{
    /* A signal to the whole service is for the nodelet, which serves while it stops. */
    static const int ignored[] = {SIGHUP, SIGINT, SIGTERM, SIGPIPE};
    for (size_t i = 0; i < ARRAY_SIZE(ignored); i++)
        signal(ignored[i], SIG_IGN);
    tzset();
    SSL_CTX_free(tls_mutual_context());
    fiber_measure_room();
    stream_expect_crowds();
    loop_base();
}

static bool confine(const struct door_work *work, struct error *err)
{
    /* With an address, sendto can make a connection (MSG_FASTOPEN). */
    const struct allowed_call shared[] = {
        ALLOW_IF(accept4, 0, DOOR_TCP_FD),
        ALLOW_IF(sendto, 4, 0),
        ALLOW_IF(write, 0, STDERR_FILENO),
        ALLOW(read),
        ALLOW(recvfrom),
        ALLOW(shutdown),
        ALLOW(getpeername),
        ALLOW(epoll_ctl),
        ALLOW(epoll_wait),
        ALLOW(epoll_pwait),
        ALLOW(epoll_pwait2),
        ALLOW(poll),
        ALLOW(eventfd2),
        ALLOW(time),
    };
    size_t count = ARRAY_SIZE(shared) + work->call_count;
    auto_free struct allowed_call *calls = xcalloc(count, sizeof(*calls));
    memcpy(mempcpy(calls, shared, sizeof(shared)), work->calls, work->call_count * sizeof(*calls));
    /* In this order, since a change of id clears the signal, and the nodelet may die before it. */
    return confine_user(err) &&
           (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 || error_from_errno(err, "follow the nodelet")) &&
           is_nodelets_child(err) && confine_calls(calls, count, err);
}

static bool hear_news(const struct door_work *work, struct error *err)
{
    auto_message Cube__DoorNews *news = stream_read_message(
        DOOR_NEWS_FD, &cube__door_news__descriptor, NEWS_SIZE_MAX, TASK_FOREVER, err);
    return news && work->take_news(news, err);
}

static void run(void *argument)
{
    const struct door_work *work = argument;
    struct error err = {0};
    if (confine(work, &err) && hear_news(work, &err) &&
        stream_write(DOOR_NEWS_FD, "", 1, TASK_FOREVER, &err)) {
        work->serve();
        while (hear_news(work, &err))
            ;
    }
    /* That is the nodelet's end. */
    if (err.code != ERROR_UNAVAILABLE)
        log_error("%s", err.message);
}

_Noreturn void door_main(const struct door_work *work)
{
    prctl(PR_SET_NAME, work->name);
    log_init(work->name);
    prepare();
    task_run(run, (void *)work);
    _exit(1);
}
