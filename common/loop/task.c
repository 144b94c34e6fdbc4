#include "common/loop/task.h"

#include <event2/event_struct.h>
#include <limits.h>
#include <poll.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/loop/fiber.h"
#include "common/loop/loop.h"

enum {
    PARTY_TURN_NS = 1000000
};

struct task_party {
    size_t references;
    int64_t spent_ns;
    /* Pending while its turn is spent. */
    struct event next_turn;
    STAILQ_HEAD(, task) held_back;
};

struct task {
    struct fiber *fiber;
    struct event wake;
    short woken_by;
    struct task_signal *awaited; /* NULL once notified */
    TAILQ_ENTRY(task) waiters;
    struct task_group *group;
    struct task_party *party;
    STAILQ_ENTRY(task) in_line;
    bool held_back;
    char request_id[REQUEST_ID_SIZE];
};

static _Thread_local struct task *current;
/* Of the current task, if it has a party. */
static int64_t running_since_ns;

static struct task_party *hold(struct task_party *party)
{
    if (party)
        party->references++;
    return party;
}

void task_party_drop(struct task_party *party)
{
    if (!party || --party->references > 0)
        return;
    event_del(&party->next_turn);
    free(party);
}

static bool is_spent(const struct task_party *party)
{
    return party && party->spent_ns >= PARTY_TURN_NS;
}

static void charge(struct task_party *party)
{
    party->spent_ns += clock_monotonic_ns() - running_since_ns;
    if (is_spent(party))
        event_add(&party->next_turn, &(struct timeval){0});
}

static void run(struct task *task)
{
    log_set_request_id(task->request_id);
    if (task->party)
        running_since_ns = clock_monotonic_ns();
    current = task;
    bool suspended = fiber_resume(task->fiber);
    current = NULL;
    if (task->party)
        charge(task->party);
    if (suspended) {
        text_copy(task->request_id, sizeof(task->request_id), log_request_id());
    } else {
        if (task->group && --task->group->running == 0)
            task_signal_notify(&task->group->done);
        task_party_drop(task->party);
        free(task);
    }
    log_set_request_id("");
}

static void resume(int fd, short events, void *argument)
{
    (void)fd;
    struct task *task = argument;
    task->woken_by = events;
    task->held_back = is_spent(task->party);
    if (task->held_back)
        STAILQ_INSERT_TAIL(&task->party->held_back, task, in_line);
    else
        run(task);
}

static void begin_turn(int fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct task_party *party = hold(argument);
    party->spent_ns = 0;
    for (struct task *task; !is_spent(party) && (task = STAILQ_FIRST(&party->held_back));) {
        STAILQ_REMOVE_HEAD(&party->held_back, in_line);
        task->held_back = false;
        run(task);
    }
    task_party_drop(party);
}

/* Returns the events that ended the wait. */
static short suspend(int fd, short events, int64_t timeout_ms)
{
    struct task *task = current;
    struct timeval interval = loop_interval(timeout_ms);
    event_assign(&task->wake, loop_base(), fd, events, resume, task);
    /* The next read or write on a descriptor that cannot be watched says what is wrong with it. */
    if (event_add(&task->wake, timeout_ms < 0 ? NULL : &interval) < 0)
        event_active(&task->wake, events, 0);
    fiber_suspend(task->fiber);
    return task->woken_by;
}

void task_group_start(struct task_group *group, void (*function)(void *), void *argument)
{
    struct task *task = xnew(struct task);
    task->fiber = fiber_new(function, argument);
    task->group = group;
    task->party = current ? hold(current->party) : NULL;
    if (group)
        group->running++;
    text_copy(task->request_id, sizeof(task->request_id), log_request_id());
    event_assign(&task->wake, loop_base(), -1, 0, resume, task);
    event_active(&task->wake, EV_TIMEOUT, 0);
}

void task_group_wait(struct task_group *group)
{
    while (group->running)
        task_signal_wait(&group->done, TASK_FOREVER);
}

void task_start(void (*function)(void *), void *argument)
{
    task_group_start(NULL, function, argument);
}

static void stop_after(void *group)
{
    task_group_wait(group);
    loop_stop();
}

void task_run(void (*function)(void *), void *argument)
{
    struct task_group group = {0};
    task_group_start(&group, function, argument);
    task_start(stop_after, &group);
    loop_run();
}

bool task_inside(void)
{
    return current != NULL;
}

bool task_wait_fd(int fd, short events, int64_t timeout_ms)
{
    if (current)
        return suspend(fd, events, timeout_ms) & events;
    struct pollfd watched = {.fd = fd,
                             .events = (short)((events & EV_READ ? POLLIN : 0) |
                                               (events & EV_WRITE ? POLLOUT : 0) |
                                               (events & EV_CLOSED ? POLLRDHUP : 0))};
    int64_t deadline = deadline_after(timeout_ms);
    for (;;) {
        int ready = poll(&watched, 1, (int)MIN(deadline_left(deadline), INT_MAX));
        if (ready >= 0 || errno != EINTR)
            return ready != 0;
    }
}

void task_sleep(int64_t ms)
{
    task_wait_fd(-1, 0, ms);
}

void task_join(struct task_party **party)
{
    if (!*party) {
        *party = hold(xnew(struct task_party));
        STAILQ_INIT(&(*party)->held_back);
        event_assign(&(*party)->next_turn, loop_base(), -1, 0, begin_turn, *party);
    }
    struct task_party *left = current->party;
    current->party = hold(*party);
    task_party_drop(left);
    running_since_ns = clock_monotonic_ns();
    if (is_spent(*party))
        task_sleep(0);
}

bool task_signal_wait(struct task_signal *signal, int64_t timeout_ms)
{
    struct task *task = current;
    if (TAILQ_EMPTY(&signal->waiters))
        TAILQ_INIT(&signal->waiters);
    TAILQ_INSERT_TAIL(&signal->waiters, task, waiters);
    task->awaited = signal;
    suspend(-1, 0, timeout_ms);
    if (!task->awaited)
        return true;
    TAILQ_REMOVE(&signal->waiters, task, waiters);
    task->awaited = NULL;
    return false;
}

static bool wake_first(struct task_signal *signal)
{
    struct task *task = TAILQ_FIRST(&signal->waiters);
    if (!task)
        return false;
    TAILQ_REMOVE(&signal->waiters, task, waiters);
    task->awaited = NULL;
    if (!task->held_back)
        event_active(&task->wake, EV_TIMEOUT, 0);
    return true;
}

void task_signal_notify(struct task_signal *signal)
{
    while (wake_first(signal))
        ;
}

void task_mutex_lock(struct task_mutex *mutex)
{
    if (mutex->locked)
        task_signal_wait(&mutex->queue, TASK_FOREVER);
    mutex->locked = true;
}

void task_mutex_unlock(struct task_mutex *mutex)
{
    /* It stays locked for the next in line, so that no newcomer overtakes. */
    mutex->locked = wake_first(&mutex->queue);
}

int64_t deadline_after(int64_t timeout_ms)
{
    return timeout_ms < 0 ? TASK_FOREVER : clock_monotonic_ms() + MIN(timeout_ms, INT64_MAX / 2);
}

int64_t deadline_left(int64_t deadline)
{
    if (deadline == TASK_FOREVER)
        return TASK_FOREVER;
    int64_t left = deadline - clock_monotonic_ms();
    return MAX(left, 0);
}
