#include "common/loop/slots.h"

#include "common/base/alloc.h"

/* On the stack of the task that waits. */
struct waiter {
    TAILQ_ENTRY(waiter) link;
    bool served;
    struct task_signal changed;
};

/* It exists while its key holds a slot or waits for one, and is among the turns while it waits. */
struct slot_holder {
    TAILQ_ENTRY(slot_holder) link;
    TAILQ_HEAD(, waiter) waiters;
    size_t held;
};

static bool try_take(struct slots *slots, struct slot_holder *holder)
{
    if (slots->used >= (holder->held ? slots->limit / 2 : slots->limit))
        return false;
    slots->used++;
    holder->held++;
    return true;
}

static void join_turns(struct slots *slots, struct slot_holder *holder)
{
    if (TAILQ_EMPTY(&slots->turns))
        TAILQ_INIT(&slots->turns);
    TAILQ_INSERT_TAIL(&slots->turns, holder, link);
}

static void forget_if_unused(struct slots *slots, struct slot_holder *holder, const char *key)
{
    if (holder->held == 0 && TAILQ_EMPTY(&holder->waiters))
        free(table_remove(&slots->holders, key));
}

bool slots_take(struct slots *slots, const char *key, int64_t timeout_ms)
{
    struct slot_holder *holder = table_get(&slots->holders, key);
    if (!holder) {
        holder = xnew(struct slot_holder);
        TAILQ_INIT(&holder->waiters);
        table_put(&slots->holders, key, holder);
    }
    if (try_take(slots, holder))
        return true;
    struct waiter waiter = {0};
    if (TAILQ_EMPTY(&holder->waiters))
        join_turns(slots, holder);
    TAILQ_INSERT_TAIL(&holder->waiters, &waiter, link);
    task_signal_wait(&waiter.changed, timeout_ms);
    if (waiter.served)
        return true;
    TAILQ_REMOVE(&holder->waiters, &waiter, link);
    if (TAILQ_EMPTY(&holder->waiters))
        TAILQ_REMOVE(&slots->turns, holder, link);
    forget_if_unused(slots, holder, key);
    return false;
}

/* One slot has come free, so at most one waiter can go on. */
static void serve_next(struct slots *slots)
{
    struct slot_holder *holder = TAILQ_FIRST(&slots->turns);
    while (holder && !try_take(slots, holder))
        holder = TAILQ_NEXT(holder, link);
    if (!holder)
        return;
    struct waiter *first = TAILQ_FIRST(&holder->waiters);
    TAILQ_REMOVE(&holder->waiters, first, link);
    first->served = true;
    task_signal_notify(&first->changed);
    TAILQ_REMOVE(&slots->turns, holder, link);
    if (!TAILQ_EMPTY(&holder->waiters))
        join_turns(slots, holder);
}

void slots_give_back(struct slots *slots, const char *key)
{
    struct slot_holder *holder = table_get(&slots->holders, key);
    slots->used--;
    holder->held--;
    forget_if_unused(slots, holder, key);
    serve_next(slots);
}
