/* Which node a sandbox goes to: a function of plain data, whose cost follows the number of nodes
 * and not of sandboxes. */
#pragma once

#include "common/base/error.h"
#include "scheduler/node/stock.h"
#include "scheduler/sandbox/usage.h"

struct placement_node {
    const Cube__NodeInfo *info;
    const struct stock *stock;
    struct usage used;
    bool ready;
    /* It takes only what can go nowhere else, by naming it in `node`. */
    bool cordoned;
};

/* NULL and "" mean the same: no such wish. */
struct placement_request {
    struct usage size;
    const char *team;
    /* Its team's other creates that no node has answered yet. */
    size_t team_starting;
    const char *backend, *minimum_backend;
    Cube__Pair *const *labels;
    size_t label_count;
    uint64_t cpu_features;
    /* The only node that will do. */
    const char *node;
    /* The node that has its saved state, which is taken if it has room. */
    const char *prefer;
    /* That state has memory, so another node needs every CPU feature of the preferred one. */
    bool with_memory;
    /* The template or checkpoint that it starts from. */
    const char *wants;
    /* Nodes that have refused it. */
    const char *const *avoid;
    size_t avoid_count;
};

/* What a spec asks for, borrowing from it. */
struct placement_request placement_request_of(const Cube__SandboxSpec *spec, bool with_memory);

/* The ready node that would be least full, by whichever of its resources would be fullest, with an
 * allowance for one that holds what the sandbox starts from. NULL if none fits: ERROR_UNAVAILABLE
 * if waiting can help, and else ERROR_INVALID. With `size.starting`, a node that is starting as
 * many as it can is passed over, and if there are only such, the error's errno is EBUSY; if there
 * are only full ones, ENOSPC. */
const struct placement_node *placement_choose(const struct placement_node *nodes, size_t count,
                                              const struct placement_request *request,
                                              struct error *err);

/* The backend that the node would run it on: the one required, or the node's own unless that is
 * under the minimum, or else the weakest that is not. NULL if the node has none of those. */
const char *placement_backend(const Cube__NodeInfo *node, const struct placement_request *request);
/* Whether the node saves the memory of sandboxes on this backend. */
bool placement_keeps_memory(const Cube__NodeInfo *node, const char *backend);
