/* How long a sandbox has run for since it last started or resumed: functions of plain data. Times
 * are milliseconds since 1970. */
#pragma once

#include <stdbool.h>

#include "proto/ledger.pb-c.h"

enum {
    HOUR_MS = 3600 * 1000
};

struct run {
    int64_t from, to;
    uint32_t cpus, memory_mib;
};

/* Whether it counts as running, which one that is lost with its node does not. */
bool run_is_open(const Cube__Sandbox *sandbox);

/* An open run as it stands `now`. It does not go past the deadline, nor past `seen_at`, when its
 * node last vouched for it, if that was over `trust_ms` ago. */
struct run run_of(const Cube__Sandbox *sandbox, int64_t seen_at, int64_t trust_ms, int64_t now);

/* Adds the run to those of the query's steps that it overlaps. */
void run_spread(struct run run, const Cube__MeterQuery *query, Cube__MeterReading *const *steps);
