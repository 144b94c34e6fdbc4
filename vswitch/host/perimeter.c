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
static struct {
    bool on;
    const struct range *opened;
    size_t count;
} user_mode;

static bool refresh(struct error *err)
{
    auto_netlink struct netlink *netlink = netlink_open(NETLINK_OWN, err);
    auto_free struct local_range *locals = NULL;
    size_t count;
    if (!netlink || !netlink_local_ranges(netlink, &locals, &count, err))
        return false;
    struct boundary next = {0};
    boundary_reset(&next);
    for (size_t i = 0; i < count; i++)
        boundary_add(&next, locals[i].range, BOUNDARY_NODE);
    network_settings_apply(&next);
    for (size_t i = 0; i < user_mode.count; i++)
        if (user_mode.opened[i].length > 0 &&
            !boundary_judge(&next, user_mode.opened[i].first).allowed)
            boundary_add(&next, user_mode.opened[i], BOUNDARY_ALLOWED);
    bool ok = user_mode.on || rules_change_boundary(&current, &next, err);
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

bool perimeter_start_user_mode(const struct range *opened, size_t count, struct error *err)
{
    user_mode.on = true;
    user_mode.opened = opened;
    user_mode.count = count;
    return perimeter_start(err);
}

const struct boundary *perimeter(void)
{
    return &current;
}
