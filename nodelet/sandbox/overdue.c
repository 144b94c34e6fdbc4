#include "nodelet/sandbox/overdue.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/descriptors.h"
#include "nodelet/backend/backend.h"
#include "nodelet/config/capacity.h"
#include "nodelet/config/settings.h"
#include "nodelet/machine/files.h"

enum {
    /* The scheduler tries every few seconds, so after this long the deadline must have moved. */
    GAP_MS = 60000
};

/* The error is no evidence, since the VMM chooses it. */
static bool host_could_save(const struct sandbox *sandbox)
{
    uint64_t needed_mb = (uint64_t)sandbox->resources.memory_mb + sandbox->resources.disk_mb;
    Cube__NodeSupply disk = capacity_host_disk();
    struct error err;
    return !disk.exhausted && disk.free_mb > needed_mb && capacity_check_host(&err) &&
           !descriptors_are_short() &&
           sandbox_save(sandbox, sandbox->state, sandbox->machine, &err) &&
           files_sync(sandbox->folder, &err);
}

void overdue_note_failure(struct sandbox *sandbox, int64_t began, const struct error *cause)
{
    int64_t limit = settings()->overdue_seconds;
    if (limit == 0 || sandbox->machine->backend->shares_kernel || !host_could_save(sandbox)) {
        sandbox->unsaved_since = 0;
        return;
    }
    if (!sandbox->unsaved_since || began - sandbox->unsaved_until > GAP_MS * time_scale())
        sandbox->unsaved_since = began;
    sandbox->unsaved_until = clock_monotonic_ms();
    if (sandbox->unsaved_until - sandbox->unsaved_since < limit * 1000)
        return;
    auto_free char *reason = xasprintf("it could not be paused within %jd s of its deadline: %s",
                                       (intmax_t)limit, cause->message);
    sandbox_die(sandbox, reason, clock_wall_ms());
}
