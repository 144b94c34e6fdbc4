#include "nodelet/container/host_name.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>

#include "common/base/cleanup.h"

bool host_name_set(const struct machine *machine, const char *name, struct error *err)
{
    static int home = -1;
    if (home < 0)
        home = open("/proc/self/ns/uts", O_RDONLY | O_CLOEXEC);
    if (home < 0 || setns(machine->pidfd, CLONE_NEWUTS) < 0)
        return error_from_errno(err, "reach the container's host name");
    bool named = sethostname(name, strlen(name)) == 0 ||
                 error_from_errno(err, "set the host name to %s", name);
    if (setns(home, CLONE_NEWUTS) < 0)
        abort(); /* or all that this thread starts would share the container's namespace */
    return named;
}
