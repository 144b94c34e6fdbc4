#include "proxy/route/upstream.h"

#include <event2/event_struct.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "common/loop/loop.h"

enum {
    KEPT_BY_CLIENT_MAX = 32,
    KEPT_BY_SANDBOX_MAX = 512,
    /* envd never closes an idle connection, and takes any number. */
    ENVD_IDLE_MS = 10000,

    /* The rest are for users' servers. This is well under the time after which they close one. */
    IDLE_MS = 500,
    /* Some close after each reply without saying so. That has reached the proxy by then. */
    SETTLE_MS = 20,
    /* Some accept no connection while they have another. So when a new one has had no reply for
     * this long, the kept ones are closed, and for a while none is kept. */
    PATIENCE_MS = 100,
    CROWDED_MS = 1000,
};

/* Of one client connection. */
struct keeper {
    LIST_HEAD(, upstream) kept; /* newest first */
    size_t kept_count;
};

struct upstream {
    struct http_client *client;
    struct destination *destination;
    unsigned edition; /* of its route */
    uint16_t port;
    char *sender;
    int64_t dialled_at, idle_since;
    uint64_t served;
    struct event timer;    /* for its first reply, and later for its time as a kept one */
    struct keeper *keeper; /* set while it is kept, and so in these lists */
    LIST_ENTRY(upstream) by_client, by_sandbox;
    TAILQ_ENTRY(upstream) by_age;
};

static TAILQ_HEAD(, upstream) all_kept = TAILQ_HEAD_INITIALIZER(all_kept); /* oldest first */
static size_t all_count, all_limit;

void upstream_set_limit(size_t limit)
{
    all_limit = limit;
}

size_t upstream_kept_count(void)
{
    return all_count;
}

static bool leads_to_envd(const struct upstream *upstream)
{
    return upstream->port == CHANNEL_ENVD_PORT;
}

static void stop_keeping(struct upstream *upstream)
{
    event_del(&upstream->timer);
    if (!upstream->keeper)
        return;
    LIST_REMOVE(upstream, by_client);
    LIST_REMOVE(upstream, by_sandbox);
    TAILQ_REMOVE(&all_kept, upstream, by_age);
    take_pointer(&upstream->keeper)->kept_count--;
    upstream->destination->kept_count--;
    all_count--;
}

void upstream_free(struct upstream *upstream)
{
    if (!upstream)
        return;
    stop_keeping(upstream);
    http_client_free(upstream->client);
    free(upstream->sender);
    free(upstream);
}

static void close_kept(struct destination *destination, bool envd_too)
{
    for (struct upstream *kept = LIST_FIRST(&destination->kept), *next; kept; kept = next) {
        next = LIST_NEXT(kept, by_sandbox);
        if (envd_too || !leads_to_envd(kept))
            upstream_free(kept);
    }
}

void upstream_retire(struct destination *destination)
{
    destination->edition++;
    close_kept(destination, true);
}

static void on_timer(int fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct upstream *upstream = argument;
    if (upstream->keeper) {
        upstream_free(upstream);
        return;
    }
    upstream->destination->crowded_until = deadline_after(CROWDED_MS * time_scale());
    close_kept(upstream->destination, false);
}

static void set_timer(struct upstream *upstream, int64_t ms)
{
    struct timeval interval = loop_interval(ms * time_scale());
    event_add(&upstream->timer, &interval);
}

struct upstream *upstream_dial(const struct errand *errand, struct error *err)
{
    unsigned edition = errand->destination->edition;
    struct http_client *client = destination_dial(errand->destination, errand->port, err);
    if (!client)
        return NULL;
    struct upstream *upstream = xnew(struct upstream);
    *upstream = (struct upstream){.client = client,
                                  .destination = errand->destination,
                                  .edition = edition,
                                  .port = errand->port,
                                  .sender = errand->sender ? xstrdup(errand->sender) : NULL,
                                  .dialled_at = clock_monotonic_ms()};
    event_assign(&upstream->timer, loop_base(), -1, 0, on_timer, upstream);
    if (!leads_to_envd(upstream))
        set_timer(upstream, PATIENCE_MS);
    return upstream;
}

struct http_client *upstream_client(const struct upstream *upstream)
{
    return upstream->client;
}

void upstream_answered(struct upstream *upstream)
{
    upstream->served++;
    event_del(&upstream->timer);
}

static void release_keeper(void *argument)
{
    auto_free struct keeper *keeper = argument;
    for (struct upstream *kept = LIST_FIRST(&keeper->kept), *next; kept; kept = next) {
        next = LIST_NEXT(kept, by_client);
        upstream_free(kept);
    }
}

static struct keeper *keeper_of(const struct errand *errand)
{
    return http_attachment(errand->exchange, sizeof(struct keeper), release_keeper);
}

static bool fits(const struct upstream *kept, const struct errand *errand)
{
    return kept->destination == errand->destination && kept->port == errand->port &&
           text_equal_secret(errand->sender, kept->sender);
}

/* Whether a request that cannot be sent again would risk too much on it. */
static bool too_fresh(const struct upstream *kept, const struct errand *errand)
{
    return !errand->repeatable && !leads_to_envd(kept) && kept->served < 2 &&
           clock_monotonic_ms() - kept->idle_since < SETTLE_MS * time_scale();
}

struct upstream *upstream_take(const struct errand *errand)
{
    if (!errand->sender)
        return NULL;
    for (struct upstream *kept = LIST_FIRST(&keeper_of(errand)->kept), *next; kept; kept = next) {
        next = LIST_NEXT(kept, by_client);
        if (!fits(kept, errand) || too_fresh(kept, errand))
            continue;
        stop_keeping(kept);
        if (http_client_reusable(kept->client))
            return kept;
        upstream_free(kept);
    }
    return NULL;
}

static bool worth_keeping(const struct upstream *upstream, const struct errand *errand)
{
    const struct destination *destination = upstream->destination;
    if (!upstream->sender || upstream->edition != destination->edition ||
        (!leads_to_envd(upstream) && upstream->dialled_at < destination->crowded_until) ||
        !http_client_finished(upstream->client))
        return false;
    const struct keeper *keeper = keeper_of(errand);
    const struct upstream *newest = LIST_FIRST(&keeper->kept);
    /* Or a run of POSTs would leave one behind for each, until the first had settled. */
    if (upstream->served < 2 && newest && fits(newest, errand) && too_fresh(newest, errand))
        return false;
    return all_limit > 0 && keeper->kept_count < KEPT_BY_CLIENT_MAX &&
           destination->kept_count < KEPT_BY_SANDBOX_MAX;
}

void upstream_keep(struct upstream *upstream, const struct errand *errand)
{
    if (!worth_keeping(upstream, errand)) {
        upstream_free(upstream);
        return;
    }
    if (all_count == all_limit)
        upstream_free(TAILQ_FIRST(&all_kept));
    upstream->keeper = keeper_of(errand);
    upstream->idle_since = clock_monotonic_ms();
    LIST_INSERT_HEAD(&upstream->keeper->kept, upstream, by_client);
    LIST_INSERT_HEAD(&upstream->destination->kept, upstream, by_sandbox);
    TAILQ_INSERT_TAIL(&all_kept, upstream, by_age);
    upstream->keeper->kept_count++;
    upstream->destination->kept_count++;
    all_count++;
    set_timer(upstream, leads_to_envd(upstream) ? ENVD_IDLE_MS : IDLE_MS);
}
