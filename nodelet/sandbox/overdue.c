#include "nodelet/sandbox/overdue.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/descriptors.h"
#include "nodelet/backend/backend.h"
#include "nodelet/config/capacity.h"
#include "nodelet/config/settings.h"
#include "nodelet/machine/stored.h"

enum {
    /* The scheduler tries every few seconds, so after this long the deadline must have moved. */
    GAP_MS = 60000
};

bool overdue_check(struct sandbox *sandbox, struct error *err)
{
    int64_t now = clock_monotonic_ms(), limit = settings()->overdue_seconds;
    if (!sandbox->unsaved_since || now - sandbox->unsaved_until > GAP_MS * time_scale())
        sandbox->unsaved_since = now;
    if (limit == 0 || now - sandbox->unsaved_since < limit * 1000)
        return true;
    error_format(err, ERROR_TIMEOUT, "it could not be paused within %jd s of its deadline",
                 (intmax_t)limit);
    sandbox_die(sandbox, err->message, clock_wall_ms());
    return false;
}

static bool host_can_write(const struct sandbox *sandbox)
{
    auto_free char *path = xasprintf("%s/probe", sandbox->folder);
    bool written =
        stored_save(sandbox->folder, "probe", sandbox->launch, STORED_DURABLE, &(struct error){0});
    unlink(path);
    return written;
}

static bool host_is_sound(const struct sandbox *sandbox)
{
    uint64_t needed_mb = (uint64_t)sandbox->resources.memory_mb + sandbox->resources.disk_mb;
    Cube__NodeSupply disk = capacity_host_disk();
    return !disk.exhausted && disk.free_mb > needed_mb && capacity_check_host(NULL) &&
           !descriptors_are_short() && host_can_write(sandbox);
}

/* A VMM chooses an error's code and text, but an errno is the nodelet's own. */
static bool is_disk_error(const struct error *cause)
{
    int number = cause->system_errno;
    return number == EIO || number == EUCLEAN || number == ENOSPC || number == EDQUOT;
}

void overdue_note_failure(struct sandbox *sandbox, const struct error *cause)
{
    if (sandbox->machine->backend->shares_kernel || is_disk_error(cause) || !host_is_sound(sandbox))
        sandbox->unsaved_since = 0;
    sandbox->unsaved_until = clock_monotonic_ms();
}
