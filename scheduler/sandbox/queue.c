#include "scheduler/sandbox/queue.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/table.h"
#include "common/config/config.h"
#include "common/loop/task.h"

/* On the stack of the task that waits. */
struct waiter {
    TAILQ_ENTRY(waiter) link;
    struct line *line; /* NULL once it has its answer */
    queue_attempt *attempt;
    void *argument;
    bool admitted;
    struct error err;
    struct task_signal answered;
};

/* One team's waiters. It exists while there are any. */
struct line {
    TAILQ_ENTRY(line) link;
    TAILQ_HEAD(waiters, waiter) waiters;
    size_t length;
    char *team;
};

static struct queue_settings {
    int64_t length, wait_seconds;
    bool wait_when_full;
} settings;

static TAILQ_HEAD(lines, line) turns = TAILQ_HEAD_INITIALIZER(turns);
static struct table lines_by_team;
static size_t waiting;
static bool poked;

bool queue_configure(struct error *err)
{
    /* The longest queue leaves half of the RPC server's calls for other work. */
    static const struct config_key keys[] = {
        {"length", CONFIG_INT, offsetof(struct queue_settings, length), "2048", .max = 4096},
        {"wait_seconds", CONFIG_INT, offsetof(struct queue_settings, wait_seconds), "45", .min = 1,
         .max = 300},
        {"wait_when_full", CONFIG_BOOL, offsetof(struct queue_settings, wait_when_full),
         .fallback = "false"},
    };
    return config_read("queue", keys, ARRAY_SIZE(keys), &settings, err);
}

size_t queue_length(void)
{
    return waiting;
}

static bool is_worth_waiting(const struct error *err)
{
    return err->code == ERROR_UNAVAILABLE &&
           (err->system_errno == EBUSY || (err->system_errno == ENOSPC && settings.wait_when_full));
}

static void enter(struct waiter *waiter, const char *team)
{
    struct line *line = table_get(&lines_by_team, team);
    if (!line) {
        line = xnew(struct line);
        line->team = xstrdup(team);
        TAILQ_INIT(&line->waiters);
        TAILQ_INSERT_TAIL(&turns, line, link);
        table_put(&lines_by_team, team, line);
    }
    TAILQ_INSERT_TAIL(&line->waiters, waiter, link);
    waiter->line = line;
    line->length++;
    waiting++;
}

static void dismiss(struct waiter *waiter)
{
    struct line *line = take_pointer(&waiter->line);
    TAILQ_REMOVE(&line->waiters, waiter, link);
    waiting--;
    task_signal_notify(&waiter->answered);
    if (--line->length > 0)
        return;
    TAILQ_REMOVE(&turns, line, link);
    table_remove(&lines_by_team, line->team);
    free(line->team);
    free(line);
}

/* So that a team which has filled the queue cannot keep the others out of it. */
static void shed_from_longest(struct line *newest)
{
    struct line *line, *longest = newest;
    TAILQ_FOREACH (line, &turns, link) {
        if (line->length > longest->length)
            longest = line;
    }
    struct waiter *last = TAILQ_LAST(&longest->waiters, waiters);
    error_format(&last->err, ERROR_UNAVAILABLE,
                 "the queue of creates is full, at its limit of %jd ([queue] length)",
                 (intmax_t)settings.length);
    dismiss(last);
}

/* A team that is served goes to the back. One whose first create does not fit keeps its place. */
static void serve(void *unused)
{
    (void)unused;
    poked = false;
    for (struct line *line = TAILQ_FIRST(&turns), *next; line; line = next) {
        struct waiter *first = TAILQ_FIRST(&line->waiters);
        next = TAILQ_NEXT(line, link);
        first->admitted = first->attempt(first->argument, &first->err);
        if (!first->admitted && is_worth_waiting(&first->err))
            continue;
        TAILQ_REMOVE(&turns, line, link);
        TAILQ_INSERT_TAIL(&turns, line, link);
        if (!next && line->length > 1)
            next = line;
        dismiss(first);
    }
}

void queue_poke(void)
{
    if (waiting > 0 && !poked) {
        poked = true;
        task_start(serve, NULL);
    }
}

bool queue_admit(const char *team, queue_attempt *attempt, void *argument, struct error *err)
{
    struct waiter waiter = {.attempt = attempt, .argument = argument};
    /* After a poke, the room is due to those who have waited for it. */
    if (poked || table_get(&lines_by_team, team))
        error_format(&waiter.err, ERROR_UNAVAILABLE,
                     "earlier creates are still waiting for a node");
    else if (attempt(argument, &waiter.err))
        return true;
    else if (!is_worth_waiting(&waiter.err))
        return error_set(err, waiter.err.code, "%s", waiter.err.message);

    enter(&waiter, team);
    if (waiting > (size_t)settings.length)
        shed_from_longest(waiter.line);
    int64_t deadline = deadline_after(settings.wait_seconds * 1000 * time_scale());
    while (waiter.line && deadline_left(deadline) > 0)
        task_signal_wait(&waiter.answered, deadline_left(deadline));
    if (waiter.line) {
        dismiss(&waiter);
        queue_poke();
        error_format_prefix(&waiter.err, "waited %jd seconds in the queue",
                            (intmax_t)settings.wait_seconds);
    }
    return waiter.admitted || error_set(err, waiter.err.code, "%s", waiter.err.message);
}
