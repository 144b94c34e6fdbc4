#include "nodelet/pool/pool.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "nodelet/config/capacity.h"
#include "nodelet/config/settings.h"

enum {
    /* A refill waits for the create that caused it to run its first command. */
    REFILL_DELAY_MS = 100,
    /* And for a burst of them, unless the pool runs dry. */
    REFILL_DELAY_MAX_MS = 400,
    RETRY_DELAY_MS = 5000,
    IDLE_LIFE_MS = 10 * 60 * 1000,
    PREPARE_TIMEOUT_MS = 10 * 60 * 1000,
    DEMAND_POOLS_MAX = 32,
};

/* It belongs to its keeper task, which frees it once it is retired. */
struct pool {
    char *name, *template_id;
    const struct backend *backend;
    Cube__NodeResources resources;
    size_t standing; /* what the template asks for */
    int64_t used_at;
    struct machine **ready;
    size_t count;
    bool retired, missed;
    struct task_signal changed;
};

static struct table pools;
static bool stopped;

static size_t target_of(const struct pool *pool)
{
    bool in_use = pool->used_at && clock_monotonic_ms() - pool->used_at < IDLE_LIFE_MS;
    return MAX(pool->standing, in_use ? (size_t)settings()->pool : 0);
}

static struct machine *remove_at(struct pool *pool, size_t index)
{
    struct machine *machine = pool->ready[index];
    pool->count--;
    memmove(&pool->ready[index], &pool->ready[index + 1],
            (pool->count - index) * sizeof(struct machine *));
    machine->on_death = NULL;
    return machine;
}

/* The keeper is not woken, so a template that keeps dying is tried only now and then. */
static void on_death(struct machine *machine, void *context)
{
    struct pool *pool = context;
    log_warn("a waiting machine of %s ended", pool->template_id);
    for (size_t i = 0; i < pool->count; i++)
        if (pool->ready[i] == machine) {
            machine_destroy_later(remove_at(pool, i));
            return;
        }
}

static void offer(struct pool *pool, struct machine *machine)
{
    if (!pool || pool->retired || pool->count >= target_of(pool) || !machine_alive(machine)) {
        machine_destroy_later(machine);
        return;
    }
    machine->on_death = on_death;
    machine->context = pool;
    array_append(pool->ready, pool->count, machine);
    log_info("machine %s waits in the pool of %s", machine->id, pool->template_id);
}

static void retire(struct pool *pool)
{
    if (pool->retired)
        return;
    pool->retired = true;
    table_remove(&pools, pool->name);
    while (pool->count > 0)
        machine_destroy_later(remove_at(pool, pool->count - 1));
    task_signal_notify(&pool->changed);
}

static void add_machine(struct pool *pool)
{
    struct error err = {0};
    auto_template struct template_info *info = template_open(pool->template_id, &err);
    if (!info) {
        retire(pool);
        return;
    }
    struct origin origin = origin_of(info, pool->backend, &pool->resources);
    auto_free char *name = origin_name(&origin);
    if (!text_equal(name, pool->name)) {
        retire(pool);
        return;
    }
    struct machine *machine = capacity_check_host(&err) ? origin_start(&origin, NULL, &err) : NULL;
    if (machine) {
        /* While creates keep coming, the time is better spent on the next machine. */
        if (clock_monotonic_ms() - pool->used_at >= REFILL_DELAY_MS)
            origin_warm(machine);
        offer(pool, machine);
        return;
    }
    log_warn("fill the pool of %s: %s", pool->template_id, err.message);
    task_sleep(RETRY_DELAY_MS);
}

static void hold_back(struct pool *pool)
{
    int64_t latest = deadline_after(REFILL_DELAY_MAX_MS * time_scale());
    pool->missed = false;
    while (!pool->missed && !pool->retired && deadline_left(latest) > 0 &&
           task_signal_wait(&pool->changed,
                            MIN(REFILL_DELAY_MS * time_scale(), deadline_left(latest))))
        ;
}

static void keep(void *argument)
{
    struct pool *pool = argument;
    log_set_request_id("");
    task_sleep(REFILL_DELAY_MS * time_scale());
    while (!pool->retired) {
        size_t target = target_of(pool);
        if (target == 0)
            retire(pool);
        else if (pool->count > target)
            machine_destroy_later(remove_at(pool, 0));
        else if (pool->count < target)
            add_machine(pool);
        else if (task_signal_wait(&pool->changed, RETRY_DELAY_MS))
            hold_back(pool);
    }
    free(pool->ready);
    free(pool->name);
    free(pool->template_id);
    free(pool);
}

static void make_room(void)
{
    struct pool *pool, *oldest = NULL;
    size_t count = 0;
    table_foreach (pool, &pools) {
        if (pool->standing)
            continue;
        count++;
        if (!oldest || pool->used_at < oldest->used_at)
            oldest = pool;
    }
    if (count >= DEMAND_POOLS_MAX)
        retire(oldest);
}

/* What a template's own pool is of. Its backend is NULL if the node does not offer that. */
static struct origin usual_origin(const struct template_info *info)
{
    return origin_of(info, backend_find(info->manifest->backend, NULL), NULL);
}

/* NULL if it would hold nothing. The result is good until the caller next waits. */
static struct pool *pool_of(const struct origin *origin, bool for_demand)
{
    auto_free char *name = origin_name(origin);
    struct pool *pool = table_get(&pools, name);
    struct origin usual = usual_origin(origin->info);
    bool is_usual = usual.backend == origin->backend &&
                    memcmp(&usual.resources, &origin->resources, sizeof usual.resources) == 0;
    size_t standing = is_usual ? origin->info->manifest->pool : 0;
    if (!pool && !stopped && (standing || (for_demand && settings()->pool))) {
        make_room();
        pool = xnew(struct pool);
        pool->name = take_pointer(&name);
        pool->template_id = xstrdup(origin->info->id);
        pool->resources = machine_resources_to_message(&origin->resources);
        pool->backend = origin->backend;
        pool->standing = standing;
        table_put(&pools, pool->name, pool);
        task_start(keep, pool);
    }
    if (pool && for_demand) {
        pool->used_at = clock_monotonic_ms();
        task_signal_notify(&pool->changed);
    }
    return pool;
}

struct machine *pool_take(const struct origin *origin, struct error *err)
{
    auto_free char *name = origin_name(origin);
    struct pool *pool = table_get(&pools, name);
    struct machine *machine = NULL;
    while (pool && pool->count > 0 && !machine) {
        machine = remove_at(pool, 0);
        if (!machine_alive(machine))
            machine_destroy_later(take_pointer(&machine));
    }
    if (pool && !machine) {
        pool->missed = true;
        task_signal_notify(&pool->changed);
    }
    struct origin now = *origin;
    now.awaited = true;
    machine = machine ?: origin_start(&now, NULL, err);
    /* Only now, so that a template that cannot start gets no pool. */
    if (machine)
        pool_of(origin, true);
    return machine;
}

bool pool_prepare(const char *template_id, const struct backend *backend, channel_sink *output,
                  void *context, struct error *err)
{
    auto_template struct template_info *info = template_open(template_id, err);
    if (!info)
        return false;
    struct origin origin = origin_of(info, backend, NULL);
    struct machine *machine =
        origin_start(&origin, &(struct launch_watcher){output, context, PREPARE_TIMEOUT_MS}, err);
    if (machine)
        offer(pool_of(&origin, false), machine);
    return machine != NULL;
}

void pool_forget(const char *template_id)
{
    struct pool *pool;
    table_foreach (pool, &pools)
        if (text_equal(pool->template_id, template_id))
            retire(pool);
    origin_collect(template_id);
}

static void open_standing_pool(const char *template_id, void *unused)
{
    (void)unused;
    auto_template struct template_info *info = template_open(template_id, NULL);
    if (!info)
        return;
    struct origin origin = usual_origin(info);
    if (origin.backend)
        pool_of(&origin, false);
}

void pool_start(void)
{
    origin_collect(NULL);
    template_each(open_standing_pool, NULL);
}

void pool_stop(void)
{
    stopped = true;
    struct pool *pool;
    table_foreach (pool, &pools)
        retire(pool);
}

size_t pool_waiting(void)
{
    size_t count = 0;
    const struct pool *pool;
    table_foreach (pool, &pools)
        count += pool->count;
    return count;
}
