#include "scheduler/node/placement.h"

#include <errno.h>

#include "common/base/cpu.h"
#include "common/base/isolation.h"
#include "common/base/share.h"
#include "common/base/text.h"

enum {
    /* A node that must first fetch the template counts as having this many more such sandboxes. */
    DOWNLOAD_HANDICAP = 8
};

/* Overcommit hides what sandboxes really use, so a host past this share counts as that much
 * fuller. */
#define PRESSURE_THRESHOLD 0.8

/* Why a node cannot take a sandbox. The error is about the node that came closest. */
enum obstacle {
    OBSTACLE_ELSEWHERE,
    OBSTACLE_BACKEND,
    OBSTACLE_LABEL,
    OBSTACLE_CPU,
    OBSTACLE_TOO_SMALL,
    OBSTACLE_CORDONED,
    OBSTACLE_NOT_READY,
    OBSTACLE_FULL,
    OBSTACLE_BUSY,
    OBSTACLE_NONE,
};

struct placement_request placement_request_of(const Cube__SandboxSpec *spec, bool with_memory)
{
    return (struct placement_request){
        .size = usage_of_spec(spec),
        .team = spec->team,
        .backend = spec->backend,
        .labels = spec->node_labels,
        .label_count = spec->n_node_labels,
        .cpu_features = spec->cpu_features,
        .with_memory = with_memory,
        .wants = *spec->checkpoint_id ? spec->checkpoint_id : spec->build_id,
    };
}

const char *placement_backend(const Cube__NodeInfo *node, const struct placement_request *request)
{
    int minimum =
        text_empty(request->minimum_backend) ? 0 : isolation_level(request->minimum_backend);
    const char *best = NULL;
    for (size_t i = 0; i <= node->n_other_backends; i++) {
        const char *backend = i == 0 ? node->backend : node->other_backends[i - 1];
        if ((!text_empty(request->backend) && !text_equal(request->backend, backend)) ||
            (minimum && isolation_level(backend) < minimum))
            continue;
        if (i == 0)
            return backend;
        if (!best || isolation_level(backend) < isolation_level(best))
            best = backend;
    }
    return best;
}

bool placement_keeps_memory(const Cube__NodeInfo *node, const char *backend)
{
    return text_equal(backend, node->backend) ? node->keeps_memory : text_equal(backend, "microvm");
}

static bool is_named(const struct placement_node *node, const char *id)
{
    return id && text_equal(id, node->info->node_id);
}

static const Cube__Pair *missing_label(const Cube__NodeInfo *node,
                                       const struct placement_request *request)
{
    for (size_t i = 0; i < request->label_count; i++) {
        const Cube__Pair *wanted = request->labels[i];
        bool found = false;
        for (size_t j = 0; j < node->n_labels && !found; j++)
            found = text_equal(wanted->key, node->labels[j]->key) &&
                    text_equal(wanted->value, node->labels[j]->value);
        if (!found)
            return wanted;
    }
    return NULL;
}

static double share(int64_t used, uint64_t capacity)
{
    return capacity > 0 ? (double)used / (double)capacity : 2;
}

/* With `count` more of this size. Over 1 if they do not fit. */
static double fullness(const Cube__NodeInfo *limit, const struct usage *used,
                       const struct usage *size, int64_t count)
{
    double sandboxes = share(used->sandboxes + count * size->sandboxes, limit->max_sandboxes);
    double cpus = share(used->cpus + count * size->cpus, limit->cpus);
    double memory = share(used->memory_mib + count * size->memory_mib, limit->memory_mb);
    double disk =
        limit->disk_mb ? share(used->disk_mib + count * size->disk_mib, limit->disk_mb) : 0;
    return MAX(MAX(sandboxes, cpus), MAX(memory, disk));
}

static enum obstacle judge(const struct placement_node *node,
                           const struct placement_request *request)
{
    const Cube__NodeInfo *info = node->info;
    bool required = is_named(node, request->node);
    if (!text_empty(request->node) && !required)
        return OBSTACLE_ELSEWHERE;
    for (size_t i = 0; i < request->avoid_count; i++) {
        if (is_named(node, request->avoid[i]))
            return OBSTACLE_ELSEWHERE;
    }
    if (!placement_backend(info, request))
        return OBSTACLE_BACKEND;
    if (missing_label(info, request))
        return OBSTACLE_LABEL;
    if (request->cpu_features & ~info->cpu_features)
        return OBSTACLE_CPU;
    if (fullness(info, &(struct usage){0}, &request->size, 1) > 1)
        return OBSTACLE_TOO_SMALL;
    if (node->cordoned && !required)
        return OBSTACLE_CORDONED;
    if (!node->ready)
        return OBSTACLE_NOT_READY;
    if (fullness(info, &node->used, &request->size, 1) > 1)
        return OBSTACLE_FULL;
    /* A team's guests decide how long their starts take, so others must not wait for those. */
    bool busy =
        info->max_starting && node->used.starting >= info->max_starting &&
        !share_has_reserve(request->team_starting, (size_t)node->used.starting, info->max_starting);
    return busy && request->size.starting ? OBSTACLE_BUSY : OBSTACLE_NONE;
}

/* Lower is better. */
static double cost(const struct placement_node *node, const struct placement_request *request,
                   uint64_t wanted)
{
    if (is_named(node, request->prefer))
        return -1;
    bool downloads = wanted && !stock_holds(node->stock, wanted);
    return fullness(node->info, &node->used, &request->size,
                    downloads ? 1 + DOWNLOAD_HANDICAP : 1) +
           MAX(0, node->stock->pressure - PRESSURE_THRESHOLD) +
           stock_is_doubtful(node->stock, request->team);
}

static bool explain_full(const struct placement_node *node, struct error *err)
{
    const Cube__NodeInfo *info = node->info;
    const struct usage *used = &node->used;
    return error_set(err, ERROR_UNAVAILABLE,
                     "no node has room for the sandbox: node %s is full, with %jd of %u sandboxes, "
                     "%jd of %u CPUs, %jd of %ju MiB of memory and %jd of %ju MiB of disk in use",
                     info->node_id, (intmax_t)used->sandboxes, info->max_sandboxes,
                     (intmax_t)used->cpus, info->cpus, (intmax_t)used->memory_mib,
                     (uintmax_t)info->memory_mb, (intmax_t)used->disk_mib,
                     (uintmax_t)info->disk_mb);
}

static bool explain(enum obstacle obstacle, const struct placement_node *node,
                    const struct placement_request *request, struct error *err)
{
    const Cube__NodeInfo *info = node->info;
    const Cube__Pair *label = missing_label(info, request);
    bool exact = !text_empty(request->backend);
    switch (obstacle) {
    case OBSTACLE_BACKEND:
        return error_set(err, ERROR_INVALID,
                         "the sandbox requires the %s backend%s, which no node has; node %s has %s",
                         exact ? request->backend : request->minimum_backend,
                         exact ? "" : " or a stronger one", info->node_id, info->backend);
    case OBSTACLE_LABEL:
        return error_set(err, ERROR_INVALID, "no suitable node has the label %.64s=%.64s",
                         label->key, label->value);
    case OBSTACLE_CPU:
        return error_set(err, ERROR_INVALID, "no suitable node's CPU has %s",
                         cpu_feature_name(request->cpu_features & ~info->cpu_features));
    case OBSTACLE_TOO_SMALL:
        return error_set(
            err, ERROR_INVALID,
            "no node is large enough for %jd CPUs, %jd MiB of memory and %jd MiB of disk",
            (intmax_t)request->size.cpus, (intmax_t)request->size.memory_mib,
            (intmax_t)request->size.disk_mib);
    case OBSTACLE_CORDONED:
        return error_set(err, ERROR_UNAVAILABLE, "node %s is cordoned", info->node_id);
    case OBSTACLE_NOT_READY:
        return error_set(err, ERROR_UNAVAILABLE, "node %s is not responding", info->node_id);
    case OBSTACLE_FULL:
        return explain_full(node, err);
    default:
        return error_set(err, ERROR_UNAVAILABLE, "the nodes are busy starting other sandboxes");
    }
}

const struct placement_node *placement_choose(const struct placement_node *nodes, size_t count,
                                              const struct placement_request *asked,
                                              struct error *err)
{
    struct placement_request request = *asked;
    for (size_t i = 0; request.with_memory && i < count; i++) {
        if (is_named(&nodes[i], request.prefer))
            request.cpu_features |= nodes[i].info->cpu_features;
    }
    uint64_t wanted = text_empty(request.wants) ? 0 : stock_key(request.wants);

    const struct placement_node *best = NULL;
    enum obstacle best_obstacle = OBSTACLE_ELSEWHERE;
    double best_cost = 0;
    for (size_t i = 0; i < count; i++) {
        enum obstacle obstacle = judge(&nodes[i], &request);
        if (obstacle < best_obstacle || obstacle == OBSTACLE_ELSEWHERE)
            continue;
        double this_cost = cost(&nodes[i], &request, wanted);
        if (obstacle > best_obstacle || this_cost < best_cost) {
            best = &nodes[i];
            best_obstacle = obstacle;
            best_cost = this_cost;
        }
    }
    if (best_obstacle == OBSTACLE_NONE)
        return best;
    if (best)
        explain(best_obstacle, best, &request, err);
    else
        error_format(err, ERROR_UNAVAILABLE, "no node has registered that could run the sandbox");
    if (err && best_obstacle >= OBSTACLE_FULL)
        err->system_errno = best_obstacle == OBSTACLE_BUSY ? EBUSY : ENOSPC;
    return NULL;
}
