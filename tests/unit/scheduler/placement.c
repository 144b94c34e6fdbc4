#include <criterion/criterion.h>
#include <errno.h>

#include "common/base/cpu.h"
#include "scheduler/node/placement.h"

#define INFO(id, kind, sandboxes, cpu_count, memory, disk)                                         \
    {                                                                                              \
        .node_id = (id), .backend = (kind), .max_sandboxes = (sandboxes), .cpus = (cpu_count),     \
        .memory_mb = (memory), .disk_mb = (disk)                                                   \
    }

enum {
    A,
    B,
    C,
    D,
    COUNT
};

static Cube__NodeInfo infos[COUNT] = {
    INFO("a", "container", 20, 16, 8192, 0),
    INFO("b", "microvm", 5, 64, 65536, 4000),
    INFO("c", "microvm", 50, 32, 4096, 9000),
    INFO("d", "microvm", 99, 999, 999999, 0),
};
static struct stock stocks[COUNT];
static struct placement_node nodes[COUNT] = {
    {&infos[A], &stocks[A], .ready = true},
    {&infos[B], &stocks[B], .ready = true},
    {&infos[C], &stocks[C], .ready = true},
    {&infos[D], &stocks[D], .ready = false},
};
static struct error err;

/* The node's id, or "". The sandbox is a small one unless the request says. */
static const char *choose_for(struct placement_request request)
{
    if (!request.size.sandboxes)
        request.size = (struct usage){.sandboxes = 1, .cpus = 1, .memory_mib = 128, .starting = 1};
    const struct placement_node *node = placement_choose(nodes, COUNT, &request, &err);
    return node ? node->info->node_id : "";
}

#define choose(...) choose_for((struct placement_request){.avoid_count = 0, __VA_ARGS__})
#define assert_refused(chosen, error_code, words)                                                  \
    cr_assert(!*(chosen) && err.code == (error_code) && strstr(err.message, words), "%s",          \
              err.message)

static bool has_room(const struct placement_node *node, const struct usage *size)
{
    const Cube__NodeInfo *limit = node->info;
    return node->ready && node->used.sandboxes + 1 <= limit->max_sandboxes &&
           node->used.cpus + size->cpus <= limit->cpus &&
           node->used.memory_mib + size->memory_mib <= (int64_t)limit->memory_mb &&
           (!limit->disk_mb || node->used.disk_mib + size->disk_mib <= (int64_t)limit->disk_mb);
}

Test(placement, never_overfills_a_node_and_never_refuses_while_one_has_room)
{
    unsigned seed = 7;
    for (int round = 0; round < 5000; round++) {
        if (rand_r(&seed) % 12 == 0)
            nodes[rand_r(&seed) % 3].used = (struct usage){0};
        struct usage size = {.sandboxes = 1,
                             .cpus = 1 + rand_r(&seed) % 8,
                             .memory_mib = 128 << rand_r(&seed) % 5,
                             .disk_mib = rand_r(&seed) % 3000};
        const char *id = choose(.size = size, .wants = round % 2 ? "base" : NULL);
        for (size_t i = 0; !*id && i < COUNT; i++)
            cr_assert_not(has_room(&nodes[i], &size), "round %d: %s", round, err.message);
        if (!*id)
            continue;
        struct placement_node *node = &nodes[*id - 'a'];
        cr_assert(has_room(node, &size), "round %d", round);
        node->used.sandboxes++;
        node->used.cpus += size.cpus;
        node->used.memory_mib += size.memory_mib;
        node->used.disk_mib += size.disk_mib;
    }
}

Test(placement, prefers_the_emptiest_node_that_has_not_refused)
{
    cr_assert_str_eq(choose(), "c");
    const char *refused = "c";
    cr_assert_str_eq(choose_for((struct placement_request){.avoid = &refused, .avoid_count = 1}),
                     "a");
}

Test(placement, a_refusal_counts_for_its_team_alone_and_until_the_next_report)
{
    stock_note_refusal(&stocks[C], "hostile");
    cr_assert_str_eq(choose(.team = "hostile"), "a");
    cr_assert_str_eq(choose(.team = "other"), "c");
    stock_update(&stocks[C], &(Cube__NodeReport){0});
    cr_assert_str_eq(choose(.team = "hostile"), "c");
    stock_clear(&stocks[C]);
}

Test(placement, a_required_backend_is_never_downgraded)
{
    nodes[B].used.cpus = nodes[C].used.cpus = 64;
    assert_refused(choose(.backend = "microvm"), ERROR_UNAVAILABLE, "is full");
    cr_assert_eq(err.system_errno, ENOSPC);
    assert_refused(choose(.minimum_backend = "gvisor"), ERROR_UNAVAILABLE, "is full");
    assert_refused(choose(.backend = "microvm", .node = "a"), ERROR_INVALID, "microvm");
}

Test(placement, a_minimum_takes_the_weakest_backend_that_meets_it)
{
    infos[A].other_backends = (char *[]){"microvm", "gvisor"};
    infos[A].n_other_backends = 2;
    struct placement_request request = {0};
    cr_assert_str_eq(placement_backend(&infos[A], &request), "container");
    request.minimum_backend = "gvisor";
    cr_assert_str_eq(placement_backend(&infos[A], &request), "gvisor");
    cr_assert_str_eq(placement_backend(&infos[B], &request), "microvm");
    request.backend = "container";
    cr_assert_null(placement_backend(&infos[A], &request));
}

Test(placement, says_whether_waiting_can_help)
{
    assert_refused(choose(.size = {1, 100, 128}), ERROR_UNAVAILABLE, "d is not responding");
    assert_refused(choose(.size = {1, 1000, 128}), ERROR_INVALID, "large enough");
}

Test(placement, every_label_must_match)
{
    Cube__Pair zone = {.key = "zone", .value = "east"}, other = {.key = "zone", .value = "west"};
    infos[B].labels = (Cube__Pair *[]){&zone};
    infos[B].n_labels = 1;
    Cube__Pair *wanted[] = {&zone, &other};
    cr_assert_str_eq(choose(.labels = wanted, .label_count = 1), "b");
    assert_refused(choose(.labels = wanted, .label_count = 2, .node = "b"), ERROR_INVALID,
                   "zone=west");
}

Test(placement, saved_memory_goes_only_to_a_cpu_with_all_that_the_first_had)
{
    uint64_t avx2 = cpu_feature_named("avx2"), amx = cpu_feature_named("amx_tile");
    infos[C].cpu_features = avx2;
    infos[B].cpu_features = avx2 | amx;
    cr_assert_str_eq(choose(.cpu_features = amx), "b");
    cr_assert_str_eq(choose(.prefer = "b", .with_memory = true), "b");
    nodes[B].cordoned = true;
    cr_assert_str_eq(choose(.prefer = "b"), "c");
    assert_refused(choose(.prefer = "b", .with_memory = true), ERROR_UNAVAILABLE, "b is cordoned");
    assert_refused(choose(.cpu_features = amx, .node = "c"), ERROR_INVALID, "amx_tile");
    cr_assert_str_eq(choose(.node = "b"), "b");
}

Test(placement, a_node_with_the_template_wins_until_it_is_much_fuller)
{
    Cube__NodeReport report = {.template_ids = (char *[]){"x", "wanted", "y"}, .n_template_ids = 3};
    stock_update(&stocks[A], &report);
    cr_assert_str_eq(choose(.wants = "wanted"), "a");
    cr_assert_str_eq(choose(.wants = "another"), "c");
    nodes[A].used.cpus = 8;
    cr_assert_str_eq(choose(.wants = "wanted"), "c");
    stock_clear(&stocks[A]);
}

Test(placement, what_a_host_really_has_left_counts)
{
    Cube__NodeSupply disk = {.total_mb = 1000, .free_mb = 50};
    Cube__NodeReport report = {.disk = &disk};
    stock_update(&stocks[C], &report);
    cr_assert_str_eq(choose(), "a");
    cr_assert_str_eq(choose(.node = "c"), "c");
    disk.exhausted = true;
    stock_update(&stocks[C], &report);
    nodes[A].used.cpus = 14;
    nodes[B].used.sandboxes = 4;
    cr_assert_str_eq(choose(), "a");
    cr_assert_str_eq(choose(.node = "c"), "c");
    stock_clear(&stocks[C]);
}

Test(placement, a_busy_node_is_passed_over_by_creates_alone)
{
    nodes[C].used.starting = infos[C].max_starting = 2;
    cr_assert_str_eq(choose(.team_starting = 1), "a");
    assert_refused(choose(.node = "c", .team_starting = 1), ERROR_UNAVAILABLE, "busy");
    cr_assert_eq(err.system_errno, EBUSY);
    cr_assert_str_eq(choose(.size = {1, 1, 128}, .team_starting = 1), "c");
}

Test(placement, a_team_that_is_starting_nothing_need_not_wait_for_anothers_starts)
{
    nodes[C].used.starting = infos[C].max_starting = 32;
    cr_assert_str_eq(choose(.node = "c"), "c");
    nodes[C].used.starting = 36;
    assert_refused(choose(.node = "c"), ERROR_UNAVAILABLE, "busy");
}
