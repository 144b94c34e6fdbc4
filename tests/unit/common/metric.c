#include "common/metrics/metric.h"

#include <criterion/criterion.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/text.h"

static char *scrape(void)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    metrics_write(out);
    fclose(out);
    return text;
}

Test(metric, a_label_cannot_forge_a_line)
{
    METRIC(things, COUNTER, "things_total", "Things.", "a", "b");
    char quotes[1000] = "";
    memset(quotes, '"', sizeof quotes - 1);
    metric_add(&things, 1, LABELS(quotes, quotes));
    metric_add(&things, 2, LABELS("x\"} 1\nforged 1", "\\\xff"));
    auto_free char *text = scrape();
    cr_assert(strstr(text, "\nthings_total{a=\"x\\\"} 1?forged 1\",b=\"\\\\?\"} 2\n"), "%s", text);
}

Test(metric, a_histogram_is_cumulative)
{
    METRIC(times, HISTOGRAM, "wait_seconds", "Waits.");
    metric_time(&times, clock_monotonic_ns() - 11000000000, NULL);
    metric_time(&times, clock_monotonic_ns() - 100000000000, NULL);
    auto_free char *text = scrape();
    cr_assert(strstr(text, "wait_seconds_bucket{le=\"10\"} 0\nwait_seconds_bucket{le=\"60\"} 1\n"
                           "wait_seconds_bucket{le=\"+Inf\"} 2\n"),
              "%s", text);
    cr_assert(strstr(text, "\nwait_seconds_count 2\n"));
}

Test(metric, series_over_the_limit_are_dropped_and_counted)
{
    METRIC(things, GAUGE, "things", "Things.", "name");
    for (int i = 0; i < METRIC_SERIES_MAX + 3; i++) {
        char name[16];
        text_format(name, sizeof name, "%d", i);
        metric_add(&things, 1, LABELS(name));
    }
    cr_assert_eq(things.series.count, METRIC_SERIES_MAX);
    auto_free char *first = scrape(), *second = scrape();
    cr_assert(strstr(second, "\ncube_metrics_dropped_total 3\n"));
    cr_assert(strstr(first, "\nthings{") && !strstr(second, "\nthings{"));
}
