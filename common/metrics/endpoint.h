/* GET /metrics, on a port of each daemon's own that no tenant's request leads to. */
#pragma once

#include "common/base/error.h"

/* What each adds to the port of `[metrics] listen`. */
enum metrics_source {
    METRICS_API,
    METRICS_PROXY,
    METRICS_SCHEDULER,
    METRICS_NODELET,
    METRICS_VSWITCH,
    METRICS_SOURCE_COUNT,
};

/* Reads [metrics]. */
bool metrics_configure(struct error *err);
/* Listens, unless that is off. An address other than loopback needs HOME/metrics.token. */
bool metrics_start(enum metrics_source source, struct error *err);
