#include "nodelet/service/gauges.h"

#include "common/metrics/metric.h"
#include "nodelet/pool/pool.h"
#include "nodelet/sandbox/sandbox.h"

METRIC(sandboxes, GAUGE, "cube_nodelet_sandboxes", "Sandboxes on the node.", "state");
METRIC(pooled, GAUGE, "cube_nodelet_pooled_machines", "Started machines that wait for a create.");

static void collect(void)
{
    size_t creating = 0, running = 0, paused = 0;
    const struct sandbox *sandbox;
    table_foreach (sandbox, sandbox_table()) {
        creating += sandbox->state == CUBE__NODE_SANDBOX_STATE__NODE_STATE_CREATING;
        running += sandbox->state == CUBE__NODE_SANDBOX_STATE__NODE_STATE_RUNNING;
        paused += sandbox->state == CUBE__NODE_SANDBOX_STATE__NODE_STATE_PAUSED;
    }
    metric_add(&sandboxes, (double)creating, LABELS("creating"));
    metric_add(&sandboxes, (double)running, LABELS("running"));
    metric_add(&sandboxes, (double)paused, LABELS("paused"));
    metric_add(&pooled, (double)pool_waiting(), NULL);
}

void gauges_start(void)
{
    metrics_on_scrape(collect);
}
