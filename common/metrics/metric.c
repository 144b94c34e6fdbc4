#include "common/metrics/metric.h"

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/text.h"

enum {
    LABEL_VALUE_MAX = 128,
    LABEL_NAME_MAX = 32,
    LABELS_SIZE = METRIC_LABELS_MAX * (LABEL_NAME_MAX + 2 * LABEL_VALUE_MAX + 4) + 1,
};

static const double bounds[] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                0.25,  0.5,    1,     2.5,  10,    60};
static const char *const type_names[] = {
    [METRIC_COUNTER] = "counter", [METRIC_GAUGE] = "gauge", [METRIC_HISTOGRAM] = "histogram"};

struct series {
    char *labels; /* as they are written, without the braces */
    double sum;
    uint64_t counts[]; /* of a histogram: up to each bound, and over the last */
};

static struct metric **metrics;
static size_t metric_count;
static void (**collectors)(void);
static size_t collector_count;
static uint64_t dropped;

static void format_labels(const struct metric *metric, const char *const *values,
                          char out[LABELS_SIZE])
{
    char *at = out;
    for (size_t i = 0; values && i < METRIC_LABELS_MAX && metric->labels[i]; i++) {
        if (i > 0)
            *at++ = ',';
        at = stpcpy(mempcpy(at, metric->labels[i], strnlen(metric->labels[i], LABEL_NAME_MAX)),
                    "=\"");
        for (size_t n = 0; n < LABEL_VALUE_MAX && values[i][n]; n++) {
            char character = values[i][n];
            if (character == '"' || character == '\\')
                *at++ = '\\';
            *at++ = (char)(character >= ' ' && character <= '~' ? character : '?');
        }
        *at++ = '"';
    }
    *at = '\0';
}

/* NULL if the metric has too many. */
static struct series *find_series(struct metric *metric, const char *const *values)
{
    char labels[LABELS_SIZE];
    format_labels(metric, values, labels);
    struct series *series = table_get(&metric->series, labels);
    if (series)
        return series;
    if (metric->series.count >= METRIC_SERIES_MAX) {
        dropped++;
        return NULL;
    }
    if (!metric->listed)
        array_append(metrics, metric_count, metric);
    metric->listed = true;
    size_t buckets = metric->type == METRIC_HISTOGRAM ? ARRAY_SIZE(bounds) + 1 : 0;
    series = xcalloc(1, sizeof *series + buckets * sizeof(uint64_t));
    series->labels = xstrdup(labels);
    table_put(&metric->series, labels, series);
    return series;
}

void metric_add(struct metric *metric, double amount, const char *const *values)
{
    struct series *series = find_series(metric, values);
    if (series)
        series->sum += amount;
}

void metric_time(struct metric *metric, int64_t began_ns, const char *const *values)
{
    struct series *series = find_series(metric, values);
    if (!series)
        return;
    double seconds = (double)(clock_monotonic_ns() - began_ns) / 1e9;
    size_t bucket = 0;
    while (bucket < ARRAY_SIZE(bounds) && seconds > bounds[bucket])
        bucket++;
    series->counts[bucket]++;
    series->sum += seconds;
}

void metrics_on_scrape(void (*collect)(void))
{
    array_append(collectors, collector_count, collect);
}

static void write_sample(FILE *out, const char *name, const char *suffix, const char *labels,
                         double value)
{
    if (*labels)
        fprintf(out, "%s%s{%s} %.15g\n", name, suffix, labels, value);
    else
        fprintf(out, "%s%s %.15g\n", name, suffix, value);
}

static void write_histogram(FILE *out, const char *name, const struct series *series)
{
    uint64_t count = 0;
    for (size_t i = 0; i <= ARRAY_SIZE(bounds); i++) {
        char bound[16] = "+Inf";
        if (i < ARRAY_SIZE(bounds))
            text_format(bound, sizeof bound, "%g", bounds[i]);
        count += series->counts[i];
        fprintf(out, "%s_bucket{%s%sle=\"%s\"} %ju\n", name, series->labels,
                *series->labels ? "," : "", bound, (uintmax_t)count);
    }
    write_sample(out, name, "_sum", series->labels, series->sum);
    write_sample(out, name, "_count", series->labels, (double)count);
}

static void free_series(void *series)
{
    free(((struct series *)series)->labels);
    free(series);
}

static void write_metric(FILE *out, struct metric *metric)
{
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
            type_names[metric->type]);
    const struct series *series;
    table_foreach (series, &metric->series) {
        if (metric->type == METRIC_HISTOGRAM)
            write_histogram(out, metric->name, series);
        else
            write_sample(out, metric->name, "", series->labels, series->sum);
    }
    if (metric->type == METRIC_GAUGE)
        table_clear(&metric->series, free_series);
}

void metrics_write(FILE *out)
{
    METRIC(drops, COUNTER, "cube_metrics_dropped_total",
           "Samples left out because their metric had too many series.");
    for (size_t i = 0; i < collector_count; i++)
        collectors[i]();
    metric_add(&drops, (double)dropped, NULL);
    dropped = 0;
    for (size_t i = 0; i < metric_count; i++)
        write_metric(out, metrics[i]);
}
