#include "scheduler/team/quota.h"

#include "scheduler/team/storage.h"

static bool check(const Cube__Team *team, const char *what, int64_t limit, int64_t used,
                  int64_t more, struct error *err)
{
    if (limit == 0 || used + more <= limit)
        return true;
    return error_set(err, ERROR_QUOTA, "team %s has a quota of %jd %s: %jd in use, %jd more needed",
                     team->name, (intmax_t)limit, what, (intmax_t)used, (intmax_t)more);
}

bool quota_check_running(const Cube__Team *team, struct usage used, struct usage more,
                         struct error *err)
{
    const Cube__Quota *quota = team->quota;
    return check(team, "running sandboxes", quota->sandboxes, used.sandboxes, more.sandboxes,
                 err) &&
           check(team, "CPUs", quota->cpus, used.cpus, more.cpus, err) &&
           check(team, "MiB of memory", quota->memory_mib, used.memory_mib, more.memory_mib, err);
}

bool quota_check_paused(const Cube__Team *team, struct usage used, struct error *err)
{
    return check(team, "paused sandboxes", team->quota->paused, used.paused, 1, err) &&
           storage_check(team->name, 0, err);
}

bool quota_check_snapshots(const Cube__Team *team, int64_t count, struct error *err)
{
    return check(team, "snapshots", team->quota->snapshots, count, 1, err) &&
           storage_check(team->name, 0, err);
}

bool quota_check_duration(const char *what, int64_t ms, struct error *err)
{
    return (ms >= 0 && ms / 1000 <= QUOTA_MAX) ||
           error_set(err, ERROR_INVALID, "a %s is from 0 to %d seconds", what, QUOTA_MAX);
}

bool quota_check_timeout(const Cube__Team *team, int64_t timeout_ms, struct error *err)
{
    int64_t limit = team->quota->timeout_seconds;
    if (limit == 0 || timeout_ms <= limit * 1000)
        return quota_check_duration("timeout", timeout_ms, err);
    return error_set(err, ERROR_INVALID,
                     "a timeout of %jd seconds is over team %s's limit of %jd seconds",
                     (intmax_t)timeout_ms / 1000, team->name, (intmax_t)limit);
}
