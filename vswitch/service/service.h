/* The Switch service of proto/network.proto, and the upkeep that goes with it. */
#pragma once

#include "common/base/error.h"

/* `failure` is NULL, or why the switch cannot work: then it says so, and connects no link. */
bool service_start(const char *failure, struct error *err);
/* Writes out the audit records that are still in memory. Waits. */
void service_stop(void);
