#include "scheduler/node/placement.h"

#include "common/base/text.h"

/* Why a node cannot take a sandbox. The error is about the node that came closest. */
enum obstacle {
    OBSTACLE_ELSEWHERE,
    OBSTACLE_BACKEND,
    OBSTACLE_TOO_SMALL,
    OBSTACLE_NOT_READY,
    OBSTACLE_FULL,
    OBSTACLE_NONE,
};

static double share(int64_t used, int64_t capacity)
{
    return capacity > 0 ? (double)used / (double)capacity : 2;
}

/* Over 1 if it does not fit. */
static double fullness(const struct usage *capacity, const struct usage *used,
                       const struct usage *size)
{
    double sandboxes = share(used->sandboxes + size->sandboxes, capacity->sandboxes);
    double cpus = share(used->cpus + size->cpus, capacity->cpus);
    double memory = share(used->memory_mib + size->memory_mib, capacity->memory_mib);
    return MAX(sandboxes, MAX(cpus, memory));
}

static enum obstacle judge(const struct placement_node *node,
                           const struct placement_request *request)
{
    if (*request->node && !text_equal(request->node, node->id))
        return OBSTACLE_ELSEWHERE;
    for (size_t i = 0; i < request->avoid_count; i++) {
        if (text_equal(request->avoid[i], node->id))
            return OBSTACLE_ELSEWHERE;
    }
    if (*request->backend && !text_equal(request->backend, node->backend))
        return OBSTACLE_BACKEND;
    if (request->size.cpus > node->capacity.cpus ||
        request->size.memory_mib > node->capacity.memory_mib)
        return OBSTACLE_TOO_SMALL;
    if (!node->ready)
        return OBSTACLE_NOT_READY;
    return fullness(&node->capacity, &node->used, &request->size) > 1 ? OBSTACLE_FULL
                                                                      : OBSTACLE_NONE;
}

static void explain(enum obstacle obstacle, const struct placement_node *node,
                    const struct placement_request *request, struct error *err)
{
    if (!node)
        error_format(err, ERROR_UNAVAILABLE, "no node has registered that could run the sandbox");
    else if (obstacle == OBSTACLE_BACKEND)
        error_format(err, ERROR_INVALID,
                     "the sandbox requires the %s backend, which no node has; node %s has %s",
                     request->backend, node->id, node->backend);
    else if (obstacle == OBSTACLE_TOO_SMALL)
        error_format(err, ERROR_INVALID, "no node is large enough for %jd CPUs and %jd MiB",
                     (intmax_t)request->size.cpus, (intmax_t)request->size.memory_mib);
    else if (obstacle == OBSTACLE_NOT_READY)
        error_format(err, ERROR_UNAVAILABLE, "node %s is not responding", node->id);
    else
        error_format(err, ERROR_UNAVAILABLE,
                     "no node has room for the sandbox: node %s is full, with %jd of %jd "
                     "sandboxes, %jd of %jd CPUs and %jd of %jd MiB in use",
                     node->id, (intmax_t)node->used.sandboxes, (intmax_t)node->capacity.sandboxes,
                     (intmax_t)node->used.cpus, (intmax_t)node->capacity.cpus,
                     (intmax_t)node->used.memory_mib, (intmax_t)node->capacity.memory_mib);
}

const struct placement_node *placement_choose(const struct placement_node *nodes, size_t count,
                                              const struct placement_request *request,
                                              struct error *err)
{
    const struct placement_node *best = NULL;
    enum obstacle best_obstacle = OBSTACLE_ELSEWHERE;
    double best_fullness = 0;
    for (size_t i = 0; i < count; i++) {
        enum obstacle obstacle = judge(&nodes[i], request);
        double full = fullness(&nodes[i].capacity, &nodes[i].used, &request->size);
        if (obstacle > best_obstacle || (obstacle == best_obstacle && full < best_fullness)) {
            best = &nodes[i];
            best_obstacle = obstacle;
            best_fullness = full;
        }
    }
    if (best_obstacle == OBSTACLE_NONE)
        return best;
    explain(best_obstacle, best, request, err);
    return NULL;
}
