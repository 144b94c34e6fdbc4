/* GET /metrics, on a port of each daemon's own that no tenant's request leads to. */
#pragma once

#include <stddef.h>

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

/* Its parts, for a daemon that has another process listen. */

/* On the heap, or NULL if it is off. */
char *metrics_address(enum metrics_source source);
/* Reads the token, and adds the metrics that every daemon has. */
bool metrics_prepare(enum metrics_source source, struct error *err);
/* The whole Authorization field that a scrape must have, or "". */
const char *metrics_authorization(void);
void metrics_set_authorization(const char *field);

/* Gives the body of a reply on the heap, or NULL. */
typedef char *metrics_reader(size_t *size, struct error *err);

/* That of this process. */
metrics_reader metrics_text;
/* Serves a listening socket from now on. `reader` may wait. */
void metrics_serve(int listener, metrics_reader *reader);
