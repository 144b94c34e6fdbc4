/* A sandbox's metrics and log. */
#pragma once

#include "nodelet/sandbox/sandbox.h"

/* Samples every running sandbox every few seconds, from now on. */
void monitor_start(void);

/* The caller frees the results. Neither holds the sandbox while its agent answers. Both wait. */
Cube__NodeMetrics *monitor_metrics(const char *id, struct error *err);
/* What the node did to the sandbox, merged with the commands that its agent ran. */
Cube__NodeLogs *monitor_logs(const char *id, struct error *err);
