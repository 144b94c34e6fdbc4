#include "vswitch/host/perimeter.h"

#include "common/base/log.h"
#include "common/loop/task.h"
#include "common/net/settings.h"
#include "vswitch/datapath/rules.h"
#include "vswitch/host/netlink.h"

enum {
    RETRY_MS = 1000
};

static struct boundary current;
static int changes = -1;

static bool refresh(struct error *err)
{
    auto_netlink struct netlink *netlink = netlink_open(0, err);
    auto_free struct local_range *locals = NULL;
    size_t count;
    if (!netlink || !netlink_local_ranges(netlink, &locals, &count, err))
        return false;
    struct boundary next = {0};
    boundary_reset(&next);
    for (size_t i = 0; i < count; i++)
        boundary_add(&next, locals[i].range, BOUNDARY_NODE);
    network_settings_apply(&next);
    bool ok = rules_change_boundary(&current, &next, err);
    free(current.entries);
    current = next;
    return ok;
}

static void follow(void *unused)
{
    (void)unused;
    for (;;) {
        task_wait_fd(changes, EV_READ, TASK_FOREVER);
        char discarded;
        while (recv(changes, &discarded, 1, 0) >= 0 || errno == ENOBUFS)
            continue;
        struct error err;
        while (!refresh(&err)) {
            log_error("%s", err.message);
            task_sleep(RETRY_MS);
        }
    }
}

bool perimeter_start(struct error *err)
{
    changes = netlink_watch_routes(err);
    if (changes < 0 || !refresh(err))
        return false;
    task_start(follow, NULL);
    return true;
}

const struct boundary *perimeter(void)
{
    return &current;
}
