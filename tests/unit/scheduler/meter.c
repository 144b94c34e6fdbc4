#include "scheduler/meter/meter.h"

#include <criterion/criterion.h>

#include "common/base/alloc.h"
#include "common/base/file.h"

enum {
    HOURS = 48,
    FIRST_HOUR = 490000,
};

Test(meter, a_run_ends_at_its_deadline_or_where_its_node_fell_silent)
{
    Cube__SandboxSpec spec = CUBE__SANDBOX_SPEC__INIT;
    Cube__Sandbox sandbox = CUBE__SANDBOX__INIT;
    sandbox.spec = &spec;
    sandbox.running_since = 1000;
    sandbox.end_at = 9000;
    const struct {
        int64_t seen_at, now, to;
    } cases[] = {
        {4950, 5000, 5000}, {0, 1050, 1050},    {4000, 5000, 4000},
        {0, 5000, 1000},    {9990, 9999, 9000}, {0, 500, 1000}, /* the clock was set back */
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        cr_expect_eq(run_of(&sandbox, cases[i].seen_at, 100, cases[i].now).to, cases[i].to, "%zu",
                     i);
}

/* On the hour as often as not. */
static int64_t some_time(unsigned *seed)
{
    int64_t hour = FIRST_HOUR + rand_r(seed) % HOURS;
    return hour * HOUR_MS + (rand_r(seed) % 2 ? rand_r(seed) % HOUR_MS : 0);
}

static void compare_sums(void *unused)
{
    (void)unused;
    Cube__MeterReading hours[HOURS] = {0}, *steps[HOURS];
    for (size_t i = 0; i < HOURS; i++)
        steps[i] = &hours[i];
    const Cube__MeterQuery query = {.start = FIRST_HOUR, .step = 1, .steps = HOURS};
    int64_t cpu_ms = 0, stored;
    unsigned seed = 7;
    struct error err;
    for (uint32_t i = 1; i <= 60; i++) {
        int64_t a = some_time(&seed), b = some_time(&seed);
        struct run run = {MIN(a, b), MAX(a, b), i, 1 << 20};
        struct store_statement add = meter_add("t", run);
        cr_assert(store_write(&add, NULL, &err), "%s", err.message);
        run_spread(run, &query, steps);
        cpu_ms += (run.to - run.from) * i;
    }
    cr_assert(store_read_int(SQL("SELECT sum(cpu_ms) FROM meter"), &stored, &err));
    cr_assert_eq(stored, cpu_ms);
    for (int i = 0; i < HOURS; i++) {
        cr_assert(store_read_int(SQL("SELECT 1 FROM meter WHERE hour = ? AND sandbox_ms = ?"
                                     " AND cpu_ms = ? AND mib_ms = ?",
                                     FIRST_HOUR + i, hours[i].sandbox_ms, hours[i].cpu_ms,
                                     hours[i].mib_ms),
                                 &stored, &err));
        cr_assert_eq(stored, hours[i].sandbox_ms > 0, "hour %d", i);
    }
}

Test(meter, stored_and_open_runs_fall_in_the_same_hours)
{
    char folder[] = "/tmp/meter-XXXXXX";
    cr_assert(mkdtemp(folder));
    auto_free char *path = xasprintf("%s/test.db", folder);
    struct error err;
    static struct rpc_server *server;
    server = rpc_server_new();
    cr_assert(store_open(path, &err) && meter_start(server, &err), "%s", err.message);
    task_run(compare_sums, NULL);
    store_close();
    tree_remove(folder, NULL);
}
