#include "scheduler/meter/run.h"

#include "common/base/macros.h"

bool run_is_open(const Cube__Sandbox *sandbox)
{
    return sandbox->state == CUBE__SANDBOX_STATE__SANDBOX_STATE_RUNNING && !sandbox->lost;
}

struct run run_of(const Cube__Sandbox *sandbox, int64_t seen_at, int64_t trust_ms, int64_t now)
{
    int64_t from = sandbox->running_since, vouched = MAX(seen_at, from);
    int64_t to = MIN(now - vouched > trust_ms ? vouched : now, sandbox->end_at);
    return (struct run){from, MAX(from, to), sandbox->spec->cpus, sandbox->spec->memory_mib};
}

void run_spread(struct run run, const Cube__MeterQuery *query, Cube__MeterReading *const *steps)
{
    int64_t start = query->start * HOUR_MS, length = query->step * HOUR_MS;
    for (int64_t i = MAX(run.from - start, 0) / length; i < query->steps; i++) {
        int64_t ms = MIN(run.to, start + (i + 1) * length) - MAX(run.from, start + i * length);
        if (ms <= 0)
            return;
        steps[i]->sandbox_ms += ms;
        steps[i]->cpu_ms += ms * run.cpus;
        steps[i]->mib_ms += ms * run.memory_mib;
    }
}
