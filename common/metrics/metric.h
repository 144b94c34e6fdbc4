/* Counters, gauges and histograms in Prometheus's text format. A metric is a static variable of the
 * module that it describes, and is shown from its first use on. Only for the loop's thread.
 *
 *     METRIC(sent, COUNTER, "cube_sent_total", "Letters sent.", "post");
 *     metric_add(&sent, 1, LABELS("air"));
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "common/base/table.h"

enum metric_type {
    METRIC_COUNTER,
    METRIC_GAUGE,     /* emptied after each scrape, so set it in a collector */
    METRIC_HISTOGRAM, /* of seconds */
};

enum {
    METRIC_LABELS_MAX = 3,
    /* Of one metric. Further ones are dropped, and counted in cube_metrics_dropped_total. */
    METRIC_SERIES_MAX = 20000,
};

struct metric {
    const char *name, *help;
    enum metric_type type;
    const char *labels[METRIC_LABELS_MAX];
    /* The module's own. */
    struct table series;
    bool listed;
};

/* Defines one. What follows the help is the names of its labels. */
#define METRIC(variable, kind, metric_name, text, ...)                                             \
    static struct metric variable = {.name = (metric_name),                                        \
                                     .help = (text),                                               \
                                     .type = METRIC_##kind,                                        \
                                     __VA_OPT__(.labels = {__VA_ARGS__})}
/* A value for each label. Never give one that a client chooses freely. */
#define LABELS(...) ((const char *const[METRIC_LABELS_MAX]){__VA_ARGS__})

/* `values` is NULL for a metric with no labels. Adding 0 makes a series, which a rule on its rate
 * needs in order to see the first rise. */
void metric_add(struct metric *metric, double amount, const char *const *values);
/* Counts, in a histogram, the time since `began_ns` on the monotonic clock. */
void metric_time(struct metric *metric, int64_t began_ns, const char *const *values);

/* Has `collect` run before each scrape. It must not wait. */
void metrics_on_scrape(void (*collect)(void));
/* Runs the collectors and writes every metric. */
void metrics_write(FILE *out);
