#include "cubectl/cluster/systemd.h"

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/process.h"

#define TARGET "cubicle.target"
#define SYSTEMCTL(output, err, ...)                                                                \
    process_run(ARGV("systemctl", "--quiet", __VA_ARGS__), NULL, TASK_FOREVER, output, err)

bool systemd_manages_home(void)
{
    return text_equal(paths_home(), PATHS_SYSTEM_HOME) && file_exists("/run/systemd/system") &&
           file_exists("/usr/lib/systemd/system/" TARGET);
}

bool systemd_starts_at_boot(void)
{
    return SYSTEMCTL(NULL, NULL, "is-enabled", TARGET);
}

bool systemd_start_all(struct error *err)
{
    return SYSTEMCTL(NULL, err, "enable", "--now", "--no-reload", TARGET);
}

bool systemd_start(const char *program, struct error *err)
{
    if (SYSTEMCTL(NULL, NULL, "start", program))
        return true;
    auto_free char *cause = NULL;
    SYSTEMCTL(&cause, NULL, "show", "--property=StatusText", "--value", program);
    if (cause && *text_trim(cause))
        return error_set(err, ERROR_INTERNAL, "%s: %s", program, text_trim(cause));
    return error_set(err, ERROR_INTERNAL, "%s did not start; see journalctl -u %s", program,
                     program);
}

bool systemd_stop_all(struct error *err)
{
    /* Naming the units that the daemons need makes it wait until the daemons have ended. */
    return SYSTEMCTL(NULL, err, "disable", TARGET) &&
           SYSTEMCTL(NULL, err, "stop", TARGET, "cubicle-prepare", "cubicle-sandboxes");
}
