#include <criterion/criterion.h>

#include "scheduler/node/placement.h"

static struct placement_node nodes[] = {
    {"a", "container", true, .capacity = {20, 16, 8192, 0}},
    {"b", "microvm", true, .capacity = {5, 64, 65536, 0}},
    {"c", "microvm", true, .capacity = {50, 32, 4096, 0}},
    {"d", "microvm", false, .capacity = {99, 999, 999999, 0}},
};
static struct error err;

static const struct placement_node *choose(struct placement_request request)
{
    request.backend = request.backend ? request.backend : "";
    request.node = request.node ? request.node : "";
    return placement_choose(nodes, ARRAY_SIZE(nodes), &request, &err);
}

static bool has_room(const struct placement_node *node, const struct usage *size)
{
    return node->ready && node->used.sandboxes + 1 <= node->capacity.sandboxes &&
           node->used.cpus + size->cpus <= node->capacity.cpus &&
           node->used.memory_mib + size->memory_mib <= node->capacity.memory_mib;
}

Test(placement, never_overfills_a_node_and_never_refuses_while_one_has_room)
{
    unsigned seed = 7;
    for (int round = 0; round < 5000; round++) {
        if (rand_r(&seed) % 12 == 0)
            nodes[rand_r(&seed) % 3].used = (struct usage){0};
        struct usage size = {1, 1 + rand_r(&seed) % 8, 128 << rand_r(&seed) % 5, 0};
        struct placement_node *node =
            (struct placement_node *)choose((struct placement_request){.size = size});
        for (size_t i = 0; !node && i < ARRAY_SIZE(nodes); i++)
            cr_assert_not(has_room(&nodes[i], &size), "round %d: %s", round, err.message);
        if (!node)
            continue;
        cr_assert(has_room(node, &size), "round %d", round);
        node->used.sandboxes++;
        node->used.cpus += size.cpus;
        node->used.memory_mib += size.memory_mib;
    }
}

Test(placement, prefers_the_emptiest_node_that_has_not_refused)
{
    struct usage size = {1, 1, 128, 0};
    cr_assert_str_eq(choose((struct placement_request){.size = size})->id, "c");
    const char *refused = "c";
    cr_assert_str_eq(
        choose((struct placement_request){.size = size, .avoid = &refused, .avoid_count = 1})->id,
        "a");
}

Test(placement, a_required_backend_is_never_downgraded)
{
    nodes[1].used = nodes[1].capacity;
    nodes[2].used = nodes[2].capacity;
    struct placement_request request = {.size = {1, 1, 128, 0}, .backend = "microvm"};
    cr_assert_null(choose(request));
    cr_assert(err.code == ERROR_UNAVAILABLE && strstr(err.message, "is full"), "%s", err.message);
    request.node = "a";
    cr_assert_null(choose(request));
    cr_assert(err.code == ERROR_INVALID && strstr(err.message, "microvm"), "%s", err.message);
}

Test(placement, says_whether_waiting_can_help)
{
    cr_assert_null(choose((struct placement_request){.size = {1, 100, 128, 0}}));
    cr_assert_eq(err.code, ERROR_UNAVAILABLE, "%s", err.message);
    cr_assert_null(choose((struct placement_request){.size = {1, 1000, 128, 0}}));
    cr_assert_eq(err.code, ERROR_INVALID, "%s", err.message);
}
