#include "nodelet/container/greeting.h"

#include <string.h>
#include <sys/resource.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/channel/channel.h"
#include "nodelet/machine/cgroup.h"

enum {
    TIMEOUT_MS = 30000
};

/* The machine may be gone before the loan is made. */
struct loan {
    char *channel;
    int file;
};

static void lend(void *argument)
{
    auto_free struct loan *loan = argument;
    auto_free char *channel = loan->channel;
    auto_close int file = loan->file;
    int64_t timeout_ms = TIMEOUT_MS * time_scale();
    struct error err;
    auto_close int fd = channel_open(channel, "CountOomKills", NULL, NULL, timeout_ms, &err);
    if (fd < 0 || !stream_write_fds(fd, "", 1, &file, 1, timeout_ms, &err))
        log_debug("lend the count of kills: %s", err.message);
}

void greeting_give(const struct machine *machine)
{
    /* It counts only within the control group. */
    if (setpriority(PRIO_PROCESS, (id_t)machine->pid, PRIO_MIN) < 0)
        log_debug("raise the priority of machine %s's agent: %s", machine->id, strerror(errno));
    int file = cgroup_open_oom_count(machine->cgroup);
    if (file >= 0)
        task_start(lend,
                   xmemdup(&(struct loan){xstrdup(machine->channel), file}, sizeof(struct loan)));
}
