#include "common/loop/loop.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "common/base/alloc.h"
#include "common/base/log.h"

struct posted {
    struct posted *next;
    void (*function)(void *);
    void *argument;
};

static struct event_base *base;
static struct {
    pthread_mutex_t lock;
    struct posted *first, **end;
    int bell;
} inbox = {.lock = PTHREAD_MUTEX_INITIALIZER, .end = &inbox.first};

static void run_posted(int bell, short events, void *unused)
{
    (void)events, (void)unused;
    eventfd_t count;
    eventfd_read(bell, &count);
    pthread_mutex_lock(&inbox.lock);
    struct posted *call = inbox.first;
    inbox.first = NULL;
    inbox.end = &inbox.first;
    pthread_mutex_unlock(&inbox.lock);
    for (struct posted *next; call; call = next) {
        next = call->next;
        call->function(call->argument);
        free(call);
    }
}

struct event_base *loop_base(void)
{
    if (base)
        return base;
    struct event_config *config = event_config_new();
    /* With a cached time, a timer set late in a long turn would fire early. */
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_NO_CACHE_TIME);
    /* Tasks that keep waking each other must not starve sockets and timers. */
    event_config_set_max_dispatch_interval(config, NULL, 256, 0);
    base = event_base_new_with_config(config);
    event_config_free(config);
    inbox.bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!base || inbox.bell < 0) {
        log_error("cannot make the event loop: %m");
        abort();
    }
    event_add(event_new(base, inbox.bell, EV_READ | EV_PERSIST, run_posted, NULL), NULL);
    return base;
}

void loop_run(void)
{
    event_base_dispatch(loop_base());
}

void loop_stop(void)
{
    event_base_loopbreak(loop_base());
}

void loop_post(void (*function)(void *), void *argument)
{
    struct posted *call = xnew(struct posted);
    *call = (struct posted){.function = function, .argument = argument};
    pthread_mutex_lock(&inbox.lock);
    bool rung = inbox.first != NULL;
    *inbox.end = call;
    inbox.end = &call->next;
    pthread_mutex_unlock(&inbox.lock);
    if (!rung)
        eventfd_write(inbox.bell, 1);
}
