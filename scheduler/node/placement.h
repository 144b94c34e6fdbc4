/* Which node a sandbox goes to: a function of plain data. */
#pragma once

#include "common/base/error.h"
#include "scheduler/sandbox/usage.h"

struct placement_node {
    const char *id, *backend;
    bool ready;
    struct usage capacity, used;
};

struct placement_request {
    struct usage size;
    const char *backend; /* "": any */
    const char *node;    /* "": any */
    /* Nodes that have refused it. */
    const char *const *avoid;
    size_t avoid_count;
};

/* The ready node that would be least full, by whichever of its resources would be fullest. NULL if
 * none fits: ERROR_UNAVAILABLE if waiting can help, and else ERROR_INVALID. */
const struct placement_node *placement_choose(const struct placement_node *nodes, size_t count,
                                              const struct placement_request *request,
                                              struct error *err);
