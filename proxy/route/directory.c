#include "proxy/route/directory.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/table.h"
#include "common/cluster/member.h"
#include "common/loop/task.h"
#include "proxy/route/standby.h"
#include "proxy/route/upstream.h"

enum {
    FRESH_MS = 10000,
    FORGET_MS = 600000, /* after its last use */
    SWEEP_MS = 5000,
    WAKE_TIMEOUT_MS = 120000,
    /* For a look-up that there is a fallback for. */
    BRIEF_TIMEOUT_MS = 2000,
    /* Each costs the scheduler a hash for every sandbox and needs no credentials. */
    SIGNER_SEARCHES_MAX = 256,
    SIGNED_PATH_MAX = 4096,
};

static struct table destinations;

/* An old route is of use only while the scheduler is down, and the standby list has no newer. */
static bool is_spent(const struct destination *destination, int64_t now)
{
    return !destination->route->running || now - destination->used_at > FORGET_MS ||
           (now - destination->fetched_at >= FRESH_MS && standby_as_of() > destination->fetched_at);
}

static void sweep(void *unused)
{
    (void)unused;
    for (;;) {
        task_sleep(SWEEP_MS);
        int64_t now = clock_monotonic_ms();
        struct destination *destination;
        table_foreach (destination, &destinations) {
            if (destination->references == 0 && is_spent(destination, now)) {
                table_remove(&destinations, destination->route->sandbox_id);
                upstream_retire(destination);
                destination_free(destination);
            }
        }
    }
}

bool directory_start(struct error *err)
{
    if (!member_start(PEER_PROXY, PEER_CONTROL, err))
        return false;
    standby_start();
    task_start(sweep, NULL);
    return true;
}

size_t directory_size(void)
{
    return destinations.count;
}

/* Takes the message. */
static struct destination *store(Cube__Route *route)
{
    struct destination *destination = table_get(&destinations, route->sandbox_id);
    if (!destination) {
        destination = xnew(struct destination);
        table_put(&destinations, route->sandbox_id, destination);
    }
    upstream_retire(destination);
    message_free(destination->route);
    destination->route = route;
    destination->fetched_at = clock_monotonic_ms();
    return destination;
}

/* Makes a call that returns a route, and stores that. */
static struct destination *fetch(const char *method, const void *request, int64_t timeout_ms,
                                 struct error *err)
{
    Cube__Route *route = NULL;
    struct rpc_options options = {.timeout_ms = timeout_ms, .read_only = true};
    return rpc_call(member_scheduler(), &cube__routes__descriptor, method, request, &route,
                    &options, err)
               ? store(route)
               : NULL;
}

static struct destination *fetch_by_id(const char *method, const char *id, int64_t timeout_ms,
                                       struct error *err)
{
    Cube__RouteQuery query = CUBE__ROUTE_QUERY__INIT;
    auto_free char *own_id = query.sandbox_id = xstrdup(id);
    struct destination *destination = fetch(method, &query, timeout_ms, err);
    struct destination *known = table_get(&destinations, own_id);
    if (known && !destination && err->code == ERROR_NOT_FOUND) {
        known->route->running = false;
        upstream_retire(known);
    }
    return destination;
}

static struct destination *hold(struct destination *destination)
{
    if (destination)
        destination->references++;
    return destination;
}

void directory_release(struct destination *destination)
{
    if (!destination)
        return;
    destination->references--;
    destination->used_at = clock_monotonic_ms();
}

static struct destination *fall_back(const char *sandbox_id)
{
    const Cube__Route *route = standby_find(sandbox_id);
    return route ? store(message_copy(route)) : table_get(&destinations, sandbox_id);
}

struct destination *directory_find(const char *sandbox_id, struct error *err)
{
    struct destination *known = table_get(&destinations, sandbox_id);
    bool running = known && known->route->running;
    if (running && clock_monotonic_ms() - known->fetched_at < FRESH_MS)
        return hold(known);
    bool covered = running || standby_find(sandbox_id);
    if (covered && !rpc_client_connected(member_scheduler()))
        return hold(fall_back(sandbox_id));
    struct destination *destination =
        fetch_by_id("Find", sandbox_id, covered ? BRIEF_TIMEOUT_MS : 0, err);
    return hold(destination || err->code == ERROR_NOT_FOUND ? destination : fall_back(sandbox_id));
}

struct destination *directory_find_signer(const Cube__FileSignature *url, struct error *err)
{
    static struct task_mutex one_at_a_time;
    static unsigned searches;
    if (protobuf_c_message_get_packed_size(&url->base) > SIGNED_PATH_MAX) {
        error_format(err, ERROR_INVALID, "the signed URL is over %d bytes", SIGNED_PATH_MAX);
        return NULL;
    }
    if (searches == SIGNER_SEARCHES_MAX) {
        error_format(err, ERROR_QUOTA, "too many signed URLs are being looked up");
        return NULL;
    }
    searches++;
    task_mutex_hold(&one_at_a_time);
    struct destination *destination = hold(fetch("FindSigner", url, 0, err));
    searches--;
    return destination;
}

bool directory_refresh(struct destination *destination, bool wake, struct error *err)
{
    if (!fetch_by_id(wake ? "Wake" : "Find", destination->route->sandbox_id,
                     wake ? WAKE_TIMEOUT_MS : 0, err))
        return false;
    return destination->route->running ||
           error_set(err, ERROR_NOT_FOUND, "sandbox %s is paused", destination->route->sandbox_id);
}
