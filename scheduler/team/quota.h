/* Whether a team may have more. Being over a quota is ERROR_QUOTA, which names it. */
#pragma once

#include "common/base/error.h"
#include "scheduler/sandbox/usage.h"

/* Of any quota, and of any duration in seconds, so that no sum or product overflows. */
#define QUOTA_MAX INT32_MAX

bool quota_check_running(const Cube__Team *team, struct usage used, struct usage more,
                         struct error *err);
/* These two also need some room in the storage quota. */
bool quota_check_paused(const Cube__Team *team, struct usage used, struct error *err);
bool quota_check_snapshots(const Cube__Team *team, int64_t count, struct error *err);
/* These two give ERROR_INVALID, since asking again cannot help. The first holds for any team. */
bool quota_check_duration(const char *what, int64_t ms, struct error *err);
bool quota_check_timeout(const Cube__Team *team, int64_t timeout_ms, struct error *err);
