/* Tasks are coroutines on the event loop. A long operation is written as straight-line code, and
 * the loop serves others while it waits. Only one task runs at a time and only a call that says
 * "waits" lets another in, so no data needs a lock against races. But whatever a task points to can
 * be changed or freed while it waits: hold a reference or a task_mutex, or look it up again.
 *
 * A task is never cancelled from outside. Each wait has a time-out; to end one early, signal it or
 * shut its socket down. Stacks are 256 KiB. Time-outs are in milliseconds. */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "common/base/cleanup.h"
#include "common/base/error.h"

#define TASK_FOREVER ((int64_t)-1)

/* Starts a task. It first runs from the loop, never inside this call. */
void task_start(void (*function)(void *), void *argument);
/* Runs the loop until `function`, as a task, has returned. For main functions and tests. */
void task_run(void (*function)(void *), void *argument);
bool task_inside(void);

/* Outside a task, the next three simply block, so code built on them also serves worker threads
 * and programs with no loop. */

/* Waits. Zero lets the loop take one turn. */
void task_sleep(int64_t ms);
/* Waits for EV_READ or EV_WRITE. False on time-out. */
bool task_wait_fd(int fd, short events, int64_t timeout_ms);
/* Waits while a worker thread runs `work`, and returns its result. For disk and CPU work, which
 * must not touch the loop or anything that other tasks use. */
bool task_offload(bool (*work)(void *argument, struct error *err), void *argument,
                  struct error *err);

/* A condition to wait on: `while (!ready) task_signal_wait(&changed, ...)`. Zeroed is ready. It may
 * be freed once it has been notified, though its waiters have not run yet. */
struct task_signal {
    TAILQ_HEAD(, task) waiters;
};

/* Waits for the next notification. False on time-out. */
bool task_signal_wait(struct task_signal *signal, int64_t timeout_ms);
/* Wakes every waiter, later, from the loop. Callbacks may call it too. */
void task_signal_notify(struct task_signal *signal);

/* A first-come, first-served lock that is held across waits. Zeroed is unlocked. */
struct task_mutex {
    bool locked;
    struct task_signal queue;
};

/* Waits. */
void task_mutex_lock(struct task_mutex *mutex);
void task_mutex_unlock(struct task_mutex *mutex);

static inline void cleanup_mutex(struct task_mutex **mutex)
{
    task_mutex_unlock(*mutex);
}

/* Holds the mutex to the end of the scope. */
#define task_mutex_hold(mutex)                                                                     \
    auto_cleanup(cleanup_mutex) __attribute__((unused)) struct task_mutex *held_ =                 \
        (task_mutex_lock(mutex), (mutex))

/* Tasks that run side by side and are waited for together. Zeroed is empty. */
struct task_group {
    size_t running;
    struct task_signal done;
};

void task_group_start(struct task_group *group, void (*function)(void *), void *argument);
/* Waits until all have returned. */
void task_group_wait(struct task_group *group);

/* The tasks that work for one client. However many they are, once they have run for a millisecond
 * they wait until all others that are ready have had a turn. */
struct task_party;

/* Puts this task, and those that it starts, in *party, which is made if it is NULL. May wait. */
void task_join(struct task_party **party);
/* It is freed when its tasks have ended too. Takes NULL. */
void task_party_drop(struct task_party *party);

/* A deadline is a time on the monotonic clock, or TASK_FOREVER. */
int64_t deadline_after(int64_t timeout_ms);
/* The time left, at least zero; or TASK_FOREVER. */
int64_t deadline_left(int64_t deadline);
